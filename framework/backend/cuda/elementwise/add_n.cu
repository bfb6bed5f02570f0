// The sum of any number of terms.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/elements.cuh"

namespace ember::detail::cuda {
namespace {

using Terms = std::span<const Tensor>;

constexpr std::size_t most_flat_terms = 64;

/// For terms that are laid out as the result is, and have its dtype.
template <class S>
class FlatSum {
  using T = Widened<S>;
  static constexpr int lanes = lanes_of<S>;

 public:
  FlatSum(Terms terms, const Tensor& out)
      : out_(out.data<S>()), size_(out.numel()), count_(static_cast<int>(terms.size())) {
    for (int k = 0; k < count_; ++k) terms_[k] = terms[k].template data<S>();
  }

  void run(Queue& queue) const { for_each(queue, ceil_div(size_, lanes), *this); }

  __device__ void operator()(std::int64_t number) const {
    const std::int64_t first = number * lanes;
    Packet<T, lanes> sum = load<T, lanes>(terms_[0] + first, size_ - first);
    for (int k = 1; k < count_; ++k) {
      const Packet<T, lanes> term = load<T, lanes>(terms_[k] + first, size_ - first);
#pragma unroll
      for (int i = 0; i < lanes; ++i) sum[i] += term[i];
    }
    store(sum, out_ + first, size_ - first);
  }

 private:
  const S* terms_[most_flat_terms] = {};
  S* out_;
  std::int64_t size_;
  int count_;
};

}  // namespace

void CudaBackend::add_n(DType compute, Terms terms, const Tensor& out) {
  if (out.numel() == 0) return;
  const auto is_flat = [&](const Tensor& tensor) {
    return tensor.is_contiguous() && tensor.dtype() == compute && tensor.numel() == out.numel();
  };
  if (is_floating(compute) && terms.size() <= most_flat_terms && is_flat(out) &&
      std::ranges::all_of(terms, is_flat)) {
    return dispatch_floating("add_n", compute,
                             [&]<class S>() { FlatSum<S>(terms, out).run(queue_); });
  }

  // Four at a time. Only the last step writes to the result, which may therefore be a term.
  const DType work = compute == DType::boolean ? DType::int32 : widened(compute);
  const Tensor sums = terms.size() > max_map_inputs ? out.empty_like(work) : Tensor();
  for (std::size_t next = 0; next < terms.size();) {
    std::array<MapInput, max_map_inputs> inputs{sums};
    for (int slot = next == 0 ? 0 : 1; slot < max_map_inputs; ++slot, ++next)
      inputs[slot] = next < terms.size() ? MapInput(terms[next]) : MapInput(-0.0);  // keeps a -0
    map(Map::add_four, work, inputs, next < terms.size() ? sums : out);
  }
}

}  // namespace ember::detail::cuda
