#include "framework/io/parts.hpp"

#include <span>

#include "framework/autograd/grad_mode.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/checkpoint/unpacking.hpp"
#include "framework/io/detail/file.hpp"

namespace ember {

using namespace detail;

namespace {

/// The one key of an undefined Variable, which tells it from a missing one.
constexpr const char* undefined_key = "undefined";

std::string describe(DType dtype, int dim) {
  return fmt::format("{} {}", to_string(dtype),
                     dim == 0 ? "number" : (dim == 1 ? "list" : "tensor"));
}

/// The one value of a Variable's state, which is undefined for an undefined Variable.
Variable only_tensor(const StateDict& state) {
  if (state.empty()) fail("it is missing");
  if (state.size() == 1 && state.contains(undefined_key)) return {};
  const auto& [key, value] = *state.rbegin();
  if (!key.empty()) fail("expected one tensor, but found the key {}", in_quotes(key));
  if (!value.defined()) fail("it is missing");
  return value;
}

}  // namespace

StateDict detail::cloned(StateDict state) {
  const NoGrad no_grad;
  for (auto& [key, value] : state) {
    if (value.defined()) value = value.clone();
  }
  return state;
}

const Variable& detail::plain_value(const StateDict& state, DType dtype, int dim) {
  if (state.empty()) fail("it is missing");
  const auto& [key, value] = *state.rbegin();
  if (!key.empty() || !value.defined())
    fail("expected one {}, but found the key {}", describe(dtype, dim), in_quotes(key));
  if (value.dtype() != dtype || value.dim() != dim) {
    fail("expected one {}, but found one {}", describe(dtype, dim),
         describe(value.dtype(), value.dim()));
  }
  return value;
}

void detail::refuse_stored_number(std::int64_t number) {
  fail("{} is outside the range of its type", number);
}

StateDict detail::state_of(const std::string& text) {
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(text.data()), text.size());
  return {{"", from_values(bytes)}};
}

void detail::restore(std::string& text, const StateDict& state) {
  const auto bytes = plain_value(state, DType::uint8, 1).to_vector<std::uint8_t>();
  text.assign(bytes.begin(), bytes.end());
}

StateDict detail::state_of(const std::vector<std::string>& texts) {
  std::string bytes;
  std::vector<std::int64_t> ends;
  ends.reserve(texts.size());
  for (const std::string& text : texts) ends.push_back(std::ssize(bytes += text));
  return io::pack({{"bytes", bytes}, {"ends", ends}});
}

void detail::restore(std::vector<std::string>& texts, const StateDict& state) {
  std::string bytes;
  std::vector<std::int64_t> ends;
  io::unpack({{"bytes", bytes}, {"ends", ends}}, state);
  std::vector<std::string> loaded;
  std::int64_t begin = 0;
  for (const std::int64_t end : ends) {
    if (end < begin || end > std::ssize(bytes))
      fail("text {} runs from byte {} to {} of {}", loaded.size(), begin, end, bytes.size());
    loaded.push_back(bytes.substr(begin, end - begin));
    begin = end;
  }
  texts = std::move(loaded);
}

StateDict detail::state_of(const Generator& generator) {
  const RandomState random = generator.state();
  return io::pack({{"seed", random.seed}, {"draws", random.draws}});
}

void detail::restore(Generator& generator, const StateDict& state) {
  RandomState random;
  io::unpack({{"seed", random.seed}, {"draws", random.draws}}, state);
  generator.set_state(random);
}

StateDict detail::state_of(const Variable& variable) {
  return variable.defined() ? StateDict{{"", variable.detach()}}
                            : io::pack({{undefined_key, true}});
}

void detail::restore(Variable& variable, const StateDict& state) {
  if (variable.defined()) return LoadAccess::plan(variable, state, {}).run();
  variable = only_tensor(state);
}

LoadPlan LoadAccess::plan(Variable& variable, const StateDict& state,
                          const TensorSource& /*source*/) {
  const Variable value = only_tensor(state);
  if (!value.defined()) return {{}, [&variable] { variable = Variable(); }};
  LoadPlan plan = plan_copies({{"its value", variable}}, {{"its value", value}});
  for (LoadPlan::Copy& copy : plan.copies) copy.key.clear();
  return plan;
}

StateDict detail::state_of(const StateDict& variables) { return variables; }

void detail::restore(StateDict& variables, const StateDict& state) { variables = state; }

const io::Part::Loader& io::Part::loader() const {
  if (loader_ == nullptr) fail("it is const or a temporary, so it can only be saved");
  return *loader_;
}

void io::Part::load(const StateDict& state) const {
  loader().load(const_cast<void*>(object_), state);
}

Loading PartAccess::loading(const io::Part& part) {
  if (part.loader_ == nullptr) return Loading::plain;
  return part.loader_->loading(const_cast<void*>(part.object_));
}

std::function<void()> PartAccess::snapshot(const io::Part& part) {
  return part.loader().snapshot(const_cast<void*>(part.object_));
}

LoadPlan PartAccess::plan(const io::Part& part, const StateDict& state,
                          const TensorSource& source) {
  return part.loader().plan(const_cast<void*>(part.object_), state, source);
}

StateDict io::pack(const Parts& parts) {
  check_names(parts);
  StateDict state;
  for (const Part& part : parts) {
    for (auto& [key, value] : concerning(part.name(), [&] { return part.save(); }))
      state.emplace(key_in(part, key), std::move(value));
  }
  return state;
}

void io::unpack(const Parts& parts, StateDict state) {
  Unpacking unpacking(parts, std::move(state), {});
  unpacking.plan().run();
  unpacking.commit();
}

}  // namespace ember
