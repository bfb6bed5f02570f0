#include "framework/io/checkpoint/unpacking.hpp"

#include <algorithm>
#include <set>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

/// Moves a part's entries out of `state`, and takes its name off their keys.
StateDict take(const io::Part& part, StateDict& state) {
  StateDict own;
  if (auto plain = state.extract(part.name())) own.emplace("", std::move(plain.mapped()));
  const std::string prefix = part.name() + ".";
  for (auto entry = state.lower_bound(prefix);
       entry != state.end() && entry->first.starts_with(prefix); entry = state.erase(entry)) {
    own.emplace(entry->first.substr(prefix.size()), std::move(entry->second));
  }
  return own;
}

/// A part, and what it is to load.
struct Incoming {
  const io::Part* part;
  Loading loading;
  StateDict state;
};

/// Of the parts that load in those ways. They finish in that order.
LoadPlan plan_of(const std::vector<Incoming>& all, std::initializer_list<Loading> ways,
                 const TensorSource& source) {
  LoadPlan whole;
  std::vector<std::function<void()>> endings;
  for (const Loading way : ways) {
    for (const Incoming& next : all) {
      if (next.loading != way) continue;
      LoadPlan own = concerning(next.part->name(),
                                [&] { return PartAccess::plan(*next.part, next.state, source); });
      for (LoadPlan::Copy& copy : own.copies) {
        copy.key = key_in(*next.part, copy.key);
        whole.copies.push_back(std::move(copy));
      }
      endings.push_back(std::move(own.finish));
    }
  }
  whole.finish = [endings = std::move(endings)] {
    for (const auto& finish : endings) finish();
  };
  if (source.needs_check()) whole.check_ties(source);
  return whole;
}

}  // namespace

std::string key_in(const io::Part& part, const std::string& key) {
  return key.empty() ? part.name() : part.name() + "." + key;
}

void check_names(const io::Parts& parts) {
  std::set<std::string_view> seen;
  for (const io::Part& part : parts) {
    if (part.name().empty() || part.name().find('.') != std::string::npos)
      fail("the name {} of a part is empty or has a dot", in_quotes(part.name()));
    if (!seen.insert(part.name()).second) fail("two parts are named {}", in_quotes(part.name()));
  }
}

Variable stand_in(const Shape& shape, DType dtype) {
  return Variable(filled({}, 0, dtype, Device::cpu()).expand(shape));
}

Unpacking::Unpacking(const io::Parts& parts, StateDict state, const TensorSource& source) {
  check_names(parts);
  std::vector<Incoming> all;
  for (const io::Part& part : parts)
    all.push_back({&part, PartAccess::loading(part), take(part, state)});
  if (!state.empty()) fail("the key {} is unexpected", in_quotes(state.begin()->first));

  const auto is_custom = [](const Incoming& next) { return next.loading == Loading::custom; };
  if (std::ranges::any_of(all, is_custom)) (void)plan_of(all, {Loading::tensors}, source);
  try {
    for (Incoming& next : all) {
      if (next.loading != Loading::plain && !is_custom(next)) continue;
      concerning(next.part->name(), [&] {
        std::function<void()> undo = PartAccess::snapshot(*next.part);
        next.part->load(std::exchange(next.state, {}));
        undos_.push_back(std::move(undo));
      });
    }
    plan_ = plan_of(all, {Loading::tensors, Loading::position}, source);
  } catch (...) {
    roll_back();
    throw;
  }
}

void Unpacking::roll_back() noexcept {
  for (; !undos_.empty(); undos_.pop_back()) {
    try {
      undos_.back()();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the refusal is the error to report
    }
  }
}

}  // namespace ember::detail
