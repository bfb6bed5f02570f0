#include "framework/compile/capture/capture.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <unordered_set>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/compile/capture/modules.hpp"
#include "framework/compile/capture/outputs.hpp"
#include "framework/compile/capture/recording_backend.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

/// Hears of all that one run does. Kernels go to the recording, and what it finds and changes on
/// the host to the precondition and the effects.
class Listener final : public CaptureListener, public TableWatcher {
 public:
  Listener(const Variables& inputs, Capture& capture)
      : capture_(capture), precondition_(capture.precondition), recording_(*capture.program) {
    static std::atomic<std::uint32_t> captures = 0;
    clear_autocast_cache();  // or a cast that it holds would pass for a constant
    precondition_.start = given_.start(inputs);
    take_given(0, 0);
    do current_capture = ++captures;
    while (current_capture == 0);
  }
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { current_capture = 0; }

  Backend& backend(Backend& real) override {
    return backends_.try_emplace(&real, real, recording_, *this).first->second;
  }

  void on_created(const Storage& storage) override { recording_.on_created(storage); }
  void on_destroyed(const Storage& storage) noexcept override {
    recording_.on_destroyed(storage);
    unshared_.erase(&storage);
  }

  void on_variable(State& state) override {
    if (state.made_in_capture == current_capture || !state.value.tensor.defined()) return;
    const Storage& storage = state.value.tensor.storage();
    if (recording_.is_local(storage) || unshared_.contains(&storage)) return;
    (void)outsider_of(state);
    if (!is_recorded(state)) return;
    sees_recorded_ = true;
    differentiates_ = differentiates_ || is_grad_enabled();
  }

  void on_grad(State& state, bool replaces) override {
    if (state.made_in_capture == current_capture || !with_gradients_.insert(&state).second) return;
    differentiates_ = true;
    const Outsider owner = outsider_of(state);
    precondition_.gradient_owners.push_back(owner);
    capture_.effects.gradients.push_back({owner, replaces});
    if (replaces) {
      capture_.effects.replaces_after_guard |= recording_.has_guards;
      return;
    }
    const std::size_t first_tensor = given_.tensors.size();
    const std::size_t first_state = given_.states.size();
    precondition_.prior_gradients.emplace_back(owner, given_.add_gradient_of(state));
    take_given(first_tensor, first_state);
  }

  void on_mode(ModuleState& module) override { modules_.on_mode(module); }

  void add_local(const void* object) override { local_objects_.insert(object); }
  bool is_local(const void* object) const override { return local_objects_.contains(object); }

  void log(HostAction action, std::uint64_t argument) override {
    recording_.add_action(std::move(action), argument);
  }
  void log_draw(HostAction action, const RandomState& drawn, std::uint64_t argument) override {
    recording_.add_draw(std::move(action), drawn, argument);
  }
  void log_rule(HostAction action) override { recording_.add_rule(std::move(action)); }
  bool has_logged(const char* name) const override { return recording_.actions.contains(name); }

  void require(std::function<Validity()> condition) override {
    precondition_.conditions.push_back(std::move(condition));
  }
  void discard() override { capture_.only_warmed_up = true; }
  void refuse(const char* cause) override { recording_.refuse(cause); }

  bool may_be_saved(const Tensor& table) const override {
    const auto place = storage_places_.find(&table.storage());
    return place == storage_places_.end() ||
           table.storage().owners() >
               storages_[place->second].owners + (recording_.holds(table.storage()) ? 1 : 0);
  }

  void on_renormalised(const Tensor& table) override {
    if (const auto place = storage_places_.find(&table.storage()); place != storage_places_.end())
      ++storages_[place->second].version;
  }

  /// Still under the capture, since reading a gradient may finish adding it up.
  void finish(const Variables& results) {
    for (const Effects::Gradient& gradient : capture_.effects.gradients)
      with_parts(gradient, [](GradientSum& sum) { (void)sum.parts(); });
    const CaptureScope paused;
    clear_autocast_cache();
    Digest digest;
    note_outputs(results, digest);
    note_changes(digest);
    note_versions(digest);
    const auto is_used = [this](const State* state) { return outsiders_.contains(state); };
    if (!modules_.finish(is_used, precondition_, capture_.effects, digest))
      refuse("replaces a parameter or a buffer of a module; write to it in place");
    if (!precondition_.note_buffers(*capture_.program))
      refuse("writes to memory that it also reaches in another way, such as through an input");
    if (sees_recorded_ && differentiates_) {
      refuse(
          "uses a recorded result from outside, such as an input, whose gradient would be cut; "
          "detach it first, or compute it inside");
    }
    capture_.trace = std::move(recording_.trace);
    capture_.trace.push_back({digest, {}, "what it returns"});
    capture_.refusal = std::move(recording_.refusal);
  }

 private:
  /// A Variable that was there before, as it was first seen.
  struct Seen {
    Outsider outsider;
    State* state;
    Value value;
    bool requires_grad;
    const Node* node;
  };
  struct SeenStorage {
    Ref<Storage> storage;
    std::optional<std::size_t> given;
    std::uint64_t version;
    int owners = 0;
  };

  void see(Storage& storage, std::optional<std::size_t> given) {
    if (!storage_places_.try_emplace(&storage, storages_.size()).second) return;
    storages_.push_back(
        {Ref<Storage>::share(&storage), given, storage.version(), storage.owners()});
  }

  void see(State& state, Outsider outsider) {
    outsiders_[&state] = outsider;
    seen_.push_back({outsider, &state, state.value, state.requires_grad(), state.edge.node.get()});
    see(state.value.tensor.storage(), {});
  }

  /// Makes ports of what `given_` has gained.
  void take_given(std::size_t first_tensor, std::size_t first_state) {
    std::size_t next_state = first_state;
    for (std::size_t i = first_tensor; i < given_.tensors.size(); ++i) {
      const auto [tensor, is_shared] = given_.tensors[i];
      for (const Tie& tie : recording_.add_given(*tensor, i)) precondition_.ties.push_back(tie);
      if (is_shared) {
        precondition_.pins.push_back({i, *tensor, {}});
        see(tensor->storage(), i);
      } else {
        unshared_.insert(&tensor->storage());
      }
      while (next_state < given_.states.size() && !given_.states[next_state]) ++next_state;
      if (next_state == given_.states.size()) continue;
      State& state = *given_.states[next_state];
      if (&state.value.tensor != tensor) continue;
      const Outsider outsider{.given = next_state++};
      if (outsider.given >= given_.input_count) {
        if (state.requires_grad()) refuse("finds a gradient that is itself on the tape");
        outsiders_.try_emplace(&state, outsider);
      } else if (!outsiders_.contains(&state)) {
        see(state, outsider);
        if (state.leaf || state.requires_grad())
          precondition_.pins.push_back({i, {}, Ref<State>::share(&state), outsider.given});
      }
    }
  }

  Outsider outsider_of(State& state) {
    if (const auto known = outsiders_.find(&state); known != outsiders_.end()) return known->second;
    precondition_.variables.emplace_back(state);
    see(state, {&state});
    return {&state};
  }

  void with_parts(const Effects::Gradient& gradient, FunctionRef<void(GradientSum&)> use) {
    if (State& owner = gradient.owner.in(given_); owner.leaf) leaf_of(owner).update_grad(use);
  }

  void note_outputs(const Variables& results, Digest& digest) {
    Effects& effects = capture_.effects;
    const auto name = [this](State& state) { return outsider_of(state); };
    OutputList outputs(recording_, given_, name, effects.outputs, digest);
    for (const Variable& result : results) effects.results.push_back(outputs.add(result));
    for (Effects::Gradient& gradient : effects.gradients) {
      digest.add(gradient.owner.found, gradient.owner.given, gradient.is_replaced);
      with_parts(gradient, [&](GradientSum& sum) {
        const auto [total, passes] = sum.parts();
        if (total.defined() && total.requires_grad())
          refuse("leaves a gradient that could be differentiated; use grad with create_graph");
        gradient.total = outputs.add(total);
        gradient.passes = outputs.add(passes);
      });
    }
  }

  void note_changes(Digest& digest) {
    for (const auto& [outsider, state, value, requires_grad, node] : seen_) {
      if (!state->value.tensor.shares_storage(value.tensor)) {
        if (outsider.found != nullptr) return discard();
        refuse("gives an input other elements");
      } else if (is_recorded(*state) && state->edge.node.get() != node) {
        refuse("records a write to a Variable that it did not make; write under NoGrad");
      } else if (state->requires_grad() != requires_grad) {
        capture_.effects.requires_grad.emplace_back(outsider, !requires_grad);
        digest.add(outsider.found, outsider.given);
      }
    }
  }

  void note_versions(Digest& digest) {
    for (const Buffer& buffer : capture_.program->buffers) {
      if (buffer.kind != Buffer::Kind::captured || storage_places_.contains(buffer.memory.get()))
        continue;
      storages_.push_back({buffer.memory, {}, buffer.version});
    }
    for (const auto& [storage, given, version, owners] : storages_) {
      Effects::Writes writes{given ? Ref<Storage>() : storage, given.value_or(0),
                             storage->version() - version};
      if (writes.count == 0) continue;
      if (!given) digest.add(storage.get(), writes.count);
      capture_.effects.writes.push_back(std::move(writes));
    }
    // The writes to a storage are counted for its first tensor alone.
    for (const Pin& pin : precondition_.pins) {
      if (pin.state) continue;
      const SeenStorage& seen = storages_[storage_places_.at(&pin.tensor.storage())];
      if (seen.given && seen.given != pin.given && seen.storage->version() != seen.version)
        precondition_.ties.push_back({pin.given, *seen.given, {}});
    }
  }

  Capture& capture_;
  Precondition& precondition_;
  Recording recording_;
  ModuleSurvey modules_;
  Given given_;
  std::map<Backend*, RecordingBackend> backends_;
  std::unordered_set<const void*> local_objects_;
  std::unordered_map<const State*, Outsider> outsiders_;
  std::vector<Seen> seen_;
  std::unordered_set<const State*> with_gradients_;
  std::unordered_set<const Storage*> unshared_;  ///< gradients, which holding would make shared
  std::vector<SeenStorage> storages_;
  std::unordered_map<const Storage*, std::size_t> storage_places_;
  bool sees_recorded_ = false;
  bool differentiates_ = false;
};

}  // namespace

Variables run_captured(FunctionRef<Variables(const Variables&)> function, const Variables& inputs,
                       Capture& capture) {
  Listener listener(inputs, capture);
  const CaptureScope scope(&listener);
  Variables results = function(inputs);
  listener.finish(results);
  return results;
}

Comparison compare(std::span<const TracedStep> earlier, std::span<const TracedStep> later) {
  const auto [old, now] = std::ranges::mismatch(earlier, later, [](const auto& a, const auto& b) {
    return a.call == b.call && a.outcome == b.outcome;
  });
  // Both end in their effects, so neither is the start of the other.
  if (old == earlier.end() || now == later.end()) return {Comparison::Kind::same};
  const bool is_last = now + 1 == later.end();
  return {old->call == now->call ? Comparison::Kind::diverged : Comparison::Kind::different,
          (is_last ? old : now)->operation};
}

}  // namespace ember::detail::compiler
