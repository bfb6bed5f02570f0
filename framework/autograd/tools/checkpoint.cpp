// A checkpointed function records its tape as usual, but each value that it saves is replaced by a
// placeholder. The first one that backward unpacks runs the function again, to fill them all.
//
// The rules are those of the first run. So if the values match their fingerprints, the gradients
// are exactly those without a checkpoint, whatever else has changed in between.

#include "framework/autograd/checkpoint.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

#include "framework/autograd/autocast.hpp"
#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/tape/saved.hpp"
#include "framework/autograd/tools/fingerprint.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/core/random.hpp"

namespace ember::detail {
namespace {

using Function = std::function<Variables(const Variables&)>;

constexpr const char* advice =
    "it must do the same each time, and what it captures must not change before backward";

/// Smaller values are cheap to hash.
constexpr std::int64_t large_value = 1 << 14;

constinit thread_local bool recomputing = false;
/// When the outermost function on this thread began to run, or 0.
constinit thread_local std::uint64_t running_since = 0;

class RunScope {
 public:
  RunScope() : outer_(running_since) {
    if (outer_ == 0) running_since = Storage::tick();
  }
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;
  ~RunScope() { running_since = outer_; }

 private:
  std::uint64_t outer_;
};

/// Whether a value is large and older than the run, as weights and inputs are. Dropping it would
/// free nothing, so it is saved as usual, and its version stands in for a fingerprint.
bool is_kept(const Value& value) {
  const Storage& storage = value.tensor.storage();
  return value.tensor.numel() >= large_value && storage.is_untouched_since(running_since) &&
         !storage.has_writers();
}

/// Hands each saved value to a callable.
template <class Observe>
class CallbackObserver final : SaveObserver {
 public:
  explicit CallbackObserver(Observe observe) : observe_(observe) {}

 private:
  Ref<Recomputed> observe(const Value& value) override { return observe_(value); }
  Observe observe_;
};

/// Of the outputs that are on the tape.
std::vector<std::uint64_t> fingerprints(const Variables& outputs) {
  std::vector<std::uint64_t> found;
  for (const Variable& output : outputs) {
    if (output.defined() && output.requires_grad()) found.push_back(fingerprint(value_of(output)));
  }
  return found;
}

/// One call of `checkpoint`. Its placeholders keep it alive.
class Segment : public RefCounted {
 public:
  /// The inputs are saved like any operation's, so an enclosing checkpoint drops them in turn.
  Segment(Function function, const Variables& inputs)
      : function_(std::move(function)), inputs_(inputs.begin(), inputs.end()) {}
  static void destroy(Segment* segment) { delete segment; }

  Variables run_first(const Variables& inputs) {
    const CallbackObserver watch([this](const Value& value) { return issue_ticket(value); });
    Variables outputs = run(inputs);
    const std::lock_guard lock(mutex_);
    for (Slot& slot : slots_) slot.value = {};
    if (std::ranges::any_of(slots_, &Slot::has_ticket))
      output_fingerprints_ = fingerprints(outputs);
    return outputs;
  }

 private:
  struct Slot {
    std::uint64_t fingerprint = 0;
    bool has_ticket = true;
    Value value = {};  ///< from a run until its placeholder is unpacked
    std::uint64_t version = 0;

    void hold(const Value& saved) {
      // A mutable span could overwrite the value without changing its version.
      value = saved.tensor.storage().has_writers() ? saved.with(copied(saved.tensor)) : saved;
      version = value.tensor.storage().version();
    }
  };

  struct Placeholder final : Recomputed {
    Placeholder(Segment* issuer, std::size_t slot)
        : segment(Ref<Segment>::share(issuer)), index(slot) {}
    ~Placeholder() override { segment->cancel(index); }
    [[nodiscard]] Value value() const override { return segment->redeem(index); }

    Ref<Segment> segment;
    std::size_t index;
  };

  Variables run(const Variables& inputs) {
    const ModeGuard running(is_running_, true);
    const RunScope timed;
    const ReplayDraws same_draws(draws_);
    return function_(inputs);
  }

  Ref<Recomputed> issue_ticket(const Value& value) {
    const std::lock_guard lock(mutex_);
    if (is_kept(value)) {
      slots_.push_back({.has_ticket = false});
      return {};
    }
    // The value stays for the length of the run, in case the function calls `grad` itself.
    slots_.emplace_back(Slot{fingerprint(value)}).hold(value);
    return make_ref<Placeholder>(this, slots_.size() - 1);
  }

  void cancel(std::size_t index) {
    const std::lock_guard lock(mutex_);
    slots_[index] = {.has_ticket = false};
  }

  Value redeem(std::size_t index) {
    const std::lock_guard lock(mutex_);
    if (is_grad_enabled() && function_ && !is_running_) keep_values();
    if (!slots_[index].value.tensor.defined()) run_again();
    Slot& slot = slots_[index];
    // Letting go at once keeps the memory low under `retain_graph` too.
    Value value = is_running_ || !function_ ? slot.value : std::exchange(slot.value, {});
    if (value.tensor.storage().version() != slot.version) {
      fail(
          "checkpoint: a {} Variable of shape {} that the function saved has since been changed in "
          "place; change a clone() instead",
          value.tensor.dtype(), value.shape());
    }
    if (fingerprint(value) != slot.fingerprint) {
      fail(
          "checkpoint: a {} Variable of shape {} came out differently when the function ran again; "
          "{}",
          value.tensor.dtype(), value.shape(), advice);
    }
    return value;
  }

  /// Under `create_graph` a leaf's gradient holds this segment, so a function that captured the
  /// leaf would close a cycle. The values stay instead, as that graph saves most of them anyway.
  void keep_values() {
    const auto is_missing = [](const Slot& slot) {
      return slot.has_ticket && !slot.value.tensor.defined();
    };
    if (std::ranges::any_of(slots_, is_missing)) run_again();
    function_ = nullptr;
  }

  void run_again() {
    if (is_running_)
      fail("checkpoint: the function differentiates its own earlier run; {}", advice);
    const ProfileRegion profiled("checkpoint recomputation");
    const EnableGrad recording;
    const ModeGuard again(recomputing, true);
    const Autocast as_at_first({.enabled = autocast_});
    const Ref<Node> holder = make_ref<Node>("checkpoint");
    Variables inputs;
    for (const Saved& input : inputs_) inputs.push_back(input.restore(*holder));

    std::size_t count = 0;
    const CallbackObserver watch([&](const Value& value) {
      if (count < slots_.size() && slots_[count].has_ticket) slots_[count].hold(value);
      ++count;
      return Ref<Recomputed>();
    });
    const Variables outputs = run(inputs);
    if (count != slots_.size()) {
      fail("checkpoint: the function saved {} values at first, but {} when it ran again; {}",
           slots_.size(), count, advice);
    }
    if (fingerprints(outputs) != output_fingerprints_)
      fail("checkpoint: the outputs came out differently when the function ran again; {}", advice);
  }

  Function function_;
  std::vector<Saved> inputs_;
  std::vector<RandomState> draws_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> output_fingerprints_;
  bool autocast_ = is_autocast_enabled();
  bool is_running_ = false;
  std::recursive_mutex mutex_;  ///< threads may share a retained graph
};

}  // namespace

Variables checkpointed(Function function, const Variables& inputs) {
  if (!is_grad_enabled()) return function(inputs);
  return make_ref<Segment>(std::move(function), inputs)->run_first(inputs);
}

}  // namespace ember::detail

bool ember::is_recomputing() { return detail::recomputing; }
