// Elementwise functions. There is one kernel for each dtype and number of operands, and it picks
// the formula by a uniform branch. A kernel for each formula would take ten times as long to
// compile.

#include <utility>

#include "framework/backend/common/as_stored.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/common/value_ranges.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/elementwise/formulas.cuh"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/strided.cuh"

namespace ember::detail::cuda {
namespace {

using Inputs = std::span<const MapInput>;

/// A map over strips of the result. `k` numbers its inputs.
template <class S, std::size_t... k>
class Mapper {
  using T = Widened<S>;
  using Values = typename Elements<S>::Values;
  static constexpr int arity = sizeof...(k);
  static constexpr int lanes = lanes_of<S>;

 public:
  Mapper(Map map, Inputs inputs, const Tensor& out)
      : strips_(LoopPlan(out.shape(), std::array{&out.layout(), layout_of(inputs[k])...})),
        inputs_{(inputs[k].tensor != nullptr ? Elements<S>::of_input(*inputs[k].tensor)
                                             : Elements<S>())...},
        numbers_{inputs[k].number.template to<T>()...},
        out_(out),
        map_(map) {}

  void run(Queue& queue) const { for_each(queue, strips_.count(), *this); }

  __device__ void operator()(std::int64_t number) const {
    const auto strip = strips_.at(number);
    const Values x[] = {read(k, strip.offsets[k + 1], strip.count)...};
    out_.write(choose(x, AllMaps()), strip.offsets[0], strip.count, strips_.stride(0));
  }

 private:
  static const Layout* layout_of(const MapInput& input) {
    return input.tensor != nullptr ? &input.tensor->layout() : nullptr;
  }

  [[nodiscard]] __device__ Values read(int input, std::int64_t offset, int count) const {
    if (inputs_[input].defined())
      return inputs_[input].read(offset, count, strips_.stride(input + 1));
    Values repeated;
#pragma unroll
    for (T& lane : repeated.lane) lane = numbers_[input];
    return repeated;
  }

  template <std::size_t... maps>
  __device__ Values choose(const Values* x, std::index_sequence<maps...> /*all*/) const {
    Values result = {};
    (apply_if<static_cast<Map>(maps)>(x, result) || ...);
    return result;
  }

  template <Map map>
  __device__ bool apply_if([[maybe_unused]] const Values* x,
                           [[maybe_unused]] Values& result) const {
    if constexpr (has_formula<map, Repeat<T, k>...>) {
      if (map_ == map) {
#pragma unroll
        for (int i = 0; i < lanes; ++i) result[i] = evaluate<map>(x[k][i]...);
        return true;
      }
    }
    return false;
  }

  Strips<arity + 1, lanes> strips_;
  Elements<S> inputs_[arity];
  T numbers_[arity];
  Elements<S> out_;
  Map map_;
};

template <class S>
void map_as(Queue& queue, Map map, Inputs inputs, const Tensor& out) {
  switch (arity_of<Widened<S>>(map, AllMaps())) {
    case 1: return Mapper<S, 0>(map, inputs, out).run(queue);
    case 2: return Mapper<S, 0, 1>(map, inputs, out).run(queue);
    case 3: return Mapper<S, 0, 1, 2>(map, inputs, out).run(queue);
    case 4: return Mapper<S, 0, 1, 2, 3>(map, inputs, out).run(queue);
    default: refuse_dtype("an elementwise operation", dtype_of<S>);
  }
}

}  // namespace

void CudaBackend::map(Map map, DType compute, Inputs inputs, const Tensor& out) {
  if (out.numel() == 0) return;
  // A formula works in the widened dtype, but the identity rounds straight to `compute`.
  MapInput exact = inputs[0];
  Tensor rounded;
  if (map == Map::identity) {
    if (exact.tensor == nullptr) {
      exact.number = as_stored(exact.number, compute);
    } else {
      rounded = converted(*exact.tensor, compute);
      exact.tensor = &rounded;
    }
    inputs = {&exact, 1};
  }
  dispatch(compute, [&]<class S>() {
    map_as<std::conditional_t<std::same_as<S, bool>, std::uint8_t, S>>(queue_, map, inputs, out);
  });
  learn_from_map(map, compute, inputs, out);
}

}  // namespace ember::detail::cuda
