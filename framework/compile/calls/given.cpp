#include "framework/compile/calls/given.hpp"

#include <algorithm>

#include "framework/autograd/autocast.hpp"
#include "framework/autograd/engine/accumulate.hpp"
#include "framework/autograd/tape/hooks.hpp"
#include "framework/autograd/tape/leaf.hpp"
#include "framework/backend/simd.hpp"
#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

void add_variable(Given& given, State& state, bool is_shared, Digest& digest) {
  const auto& [tensor, pattern] = state.value;
  given.states.push_back(&state);
  given.tensors.push_back({&tensor, is_shared});
  digest.add(role_of(state).value, tensor.storage().is_borrowed(), state.value.is_sparse());
  digest.add_layout(tensor);
  if (!pattern) return;
  given.tensors.push_back({&pattern->indices, true});
  digest.add_layout(pattern->indices);
  digest.add(pattern->coalesced);
  for (const std::int64_t extent : pattern->shape) digest.add(extent);
}

struct PassLister final : OperandVisitor {
  PassLister(Given& call, Digest& sum) : given(call), digest(sum) {}

  void number(std::uint64_t bits) override { digest.add(bits); }
  void tensor(Tensor& tensor, Access /*access*/) override {
    given.tensors.push_back({&tensor, tensor.storage().owners() > 1});
    digest.add(given.tensors.back().is_shared);
    digest.add_layout(tensor);
  }

  Given& given;
  Digest& digest;
};

}  // namespace

bool is_recorded(const State& state) {
  return state.requires_grad() && (state.is_stale() || !state.edge.node->is_leaf());
}

Digest role_of(const State& state) {
  const Hooks* const hooks = state.leaf ? state.leaf->hooks() : nullptr;
  Digest digest;
  digest.add(state.requires_grad(), is_recorded(state), static_cast<bool>(state.base),
             state.follows_base, hooks != nullptr ? hooks->size() : 0,
             state.value.tensor.storage().has_writers());
  return digest;
}

Digest Given::start(const Variables& inputs) {
  tensors.clear();
  states.clear();
  Digest digest;
  digest.add(grad_enabled, autocast_enabled, anomaly_enabled, simd_target(), &default_generator());
  for (const Variable& input : inputs) {
    digest.add(input.defined());
    if (!input.defined()) {
      states.push_back(nullptr);
      continue;
    }
    State& state = input.state();
    if (state.requires_grad()) digest.add(std::ranges::find(states, &state) - states.begin());
    add_variable(*this, state, true, digest);
  }
  input_count = states.size();
  input_tensor_count = tensors.size();
  return digest;
}

Digest Given::add_gradient_of(State& state) {
  Digest digest;
  if (!state.leaf) return digest;
  const CaptureScope paused;
  leaf_of(state).update_grad([&](GradientSum& sum) {
    const auto [total, passes] = sum.parts();
    digest.add(total.defined(), passes.size());
    if (total.defined()) {
      const bool is_shared = !is_sole_owner(total);
      digest.add(is_shared);
      add_variable(*this, total.state(), is_shared, digest);
    }
    PassLister lister(*this, digest);
    for (const DeferredGradient& pass : passes) lister.reads(const_cast<DeferredGradient&>(pass));
  });
  return digest;
}

void Given::forget_gradients() {
  tensors.resize(input_tensor_count);
  states.resize(input_count);
}

}  // namespace ember::detail::compiler
