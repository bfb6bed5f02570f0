#include "framework/compile/calls/precondition.hpp"

#include <algorithm>
#include <unordered_set>

#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

using Range = std::pair<std::uintptr_t, std::uintptr_t>;

Range range_of(const std::byte* first, std::int64_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(first);
  return {begin, begin + static_cast<std::uintptr_t>(bytes)};
}

bool overlap(Range a, Range b) { return a.first < b.second && b.first < a.second; }

bool overlaps(std::span<const Range> ascending, Range range) {
  const auto next = std::ranges::upper_bound(ascending, range.first, {}, &Range::second);
  return next != ascending.end() && overlap(*next, range);
}

/// Sorts them too. True if none overlapped.
bool merge_overlapping(std::vector<Range>& ranges) {
  std::ranges::sort(ranges);
  std::vector<Range> merged;
  for (const Range& range : ranges) {
    if (merged.empty() || !overlap(merged.back(), range)) merged.push_back(range);
    merged.back().second = std::max(merged.back().second, range.second);
  }
  return std::exchange(ranges, merged).size() == merged.size();
}

bool start_alike(const Tensor& a, const Tensor& b) {
  return a.shares_storage(b) && a.address() == b.address();
}

}  // namespace

WatchedVariable::WatchedVariable(State& state)
    : state_(Ref<State>::share(&state)), value_(state.value), role_(role_of(state)) {
  __atomic_fetch_add(&state.watchers, 1, __ATOMIC_RELAXED);
}

WatchedVariable::~WatchedVariable() {
  if (state_) __atomic_fetch_sub(&state_->watchers, 1, __ATOMIC_RELAXED);
}

Validity WatchedVariable::check() const {
  const auto& [tensor, pattern] = state_->value;
  const bool is_same = tensor.shares_storage(value_.tensor) && pattern == value_.pattern &&
                       tensor.layout() == value_.tensor.layout();
  const bool is_abandoned =
      state_->owners() <= __atomic_load_n(&state_->watchers, __ATOMIC_RELAXED);
  if (is_abandoned || !is_same) return Validity::expired;
  return role_of(*state_) == role_ ? Validity::valid : Validity::unsuitable;
}

Validity WatchedModule::check() const {
  if (module->revision != revision) return Validity::expired;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Variable& now = *module->variables[i];
    if (now.defined() != (members[i].state != nullptr)) return Validity::expired;
    if (members[i].is_used && &now.state() != members[i].state) return Validity::expired;
  }
  return training.value_or(module->training) == module->training ? Validity::valid
                                                                 : Validity::unsuitable;
}

Validity Precondition::check(Digest start_of_call, Given& given) const {
  if (start_of_call != start) return Validity::unsuitable;
  Validity worst = Validity::valid;
  for (const WatchedVariable& variable : variables) worst = std::max(worst, variable.check());
  for (const WatchedModule& module : modules) worst = std::max(worst, module.check());
  for (const auto& condition : conditions) worst = std::max(worst, condition());
  if (worst != Validity::valid) return worst;

  given.forget_gradients();
  for (const auto& [owner, digest] : prior_gradients) {
    if (given.add_gradient_of(owner.in(given)) != digest) return Validity::unsuitable;
  }
  const bool is_tied = std::ranges::all_of(ties, [&](const Tie& tie) {
    const Tensor& own = *given.tensors[tie.given].tensor;
    const Tensor& other = *given.tensors[tie.other].tensor;
    return own.shares_storage(other) &&
           (!tie.offset || own.address() - other.address() == *tie.offset);
  });
  const auto shared_tensor = [&](std::size_t i) {
    return given.tensors[i].is_shared ? given.tensors[i].tensor : nullptr;
  };
  return is_tied && aliases_at(shared_tensor) == aliases_ && !repeats_gradient_owner(given)
             ? Validity::valid
             : Validity::unsuitable;
}

bool Precondition::repeats_gradient_owner(const Given& given) const {
  if (std::ranges::all_of(gradient_owners, &Outsider::found)) return false;
  std::vector<const State*> states;
  states.reserve(gradient_owners.size());
  for (const Outsider& owner : gradient_owners) states.push_back(&owner.in(given));
  std::ranges::sort(states);
  return std::ranges::adjacent_find(states) != states.end();
}

bool Precondition::holds_pins(const Given& given) const {
  return std::ranges::all_of(pins, [&](const Pin& pin) {
    return pin.state ? pin.state.get() == given.states[pin.state_given]
                     : start_alike(pin.tensor, *given.tensors[pin.given].tensor);
  });
}

void Precondition::keep_common_pins(const Precondition& other) {
  std::erase_if(pins, [&](const Pin& pin) {
    return std::ranges::none_of(
        std::ranges::equal_range(other.pins, pin.given, {}, &Pin::given), [&](const Pin& twin) {
          return pin.state == twin.state && (pin.state || start_alike(pin.tensor, twin.tensor));
        });
  });
}

bool Precondition::note_buffers(const Program& program) {
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind == Buffer::Kind::port)
      ports_.push_back({buffer.given, buffer.bytes(), buffer.is_written});
    if (buffer.kind == Buffer::Kind::captured) {
      (buffer.is_written ? written_ : only_read_)
          .push_back(range_of(buffer.memory->data(), buffer.bytes()));
    }
  }
  const bool are_apart = merge_overlapping(written_);
  (void)merge_overlapping(only_read_);
  aliases_ = aliases_at([this](std::size_t given) {
    const auto pin = std::ranges::lower_bound(pins, given, {}, &Pin::given);
    return pin != pins.end() && pin->given == given ? &pin->tensor : nullptr;
  });
  return are_apart && aliases_ && std::ranges::none_of(only_read_, [this](Range range) {
           return overlaps(written_, range);
         });
}

std::optional<Precondition::Aliases> Precondition::aliases_at(
    FunctionRef<const Tensor*(std::size_t given)> shared_tensor) const {
  Aliases found;
  SmallBlockVector<std::pair<Range, bool>> ranges;
  ranges.reserve(ports_.size());
  for (const auto& [given, bytes, is_written] : ports_) {
    const Tensor* const tensor = shared_tensor(given);
    if (tensor == nullptr) continue;
    const Range own = ranges.emplace_back(range_of(tensor->address(), bytes), is_written).first;
    const bool is_also_captured = overlaps(only_read_, own);
    if (overlaps(written_, own) || (is_written && is_also_captured)) return {};
    found.second += is_also_captured ? 1 : 0;
  }
  std::ranges::sort(ranges);
  for (auto a = ranges.begin(); a != ranges.end(); ++a) {
    for (auto b = a + 1; b != ranges.end() && overlap(a->first, b->first); ++b, ++found.first) {
      if (a->second || b->second) return {};
    }
  }
  return found;
}

bool Precondition::finds_pin_of(const Precondition& other) const {
  std::unordered_set<const void*> pinned;
  for (const Pin& pin : other.pins) {
    pinned.insert(pin.state ? static_cast<const void*>(pin.state.get()) : &pin.tensor.storage());
  }
  return std::ranges::any_of(variables, [&](const WatchedVariable& variable) {
    const State& state = variable.state();
    return pinned.contains(&state) || pinned.contains(&state.value.tensor.storage());
  });
}

}  // namespace ember::detail::compiler
