// Dot products of chosen pairs of rows.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/prefetch.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/rows/gather_dot.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Long rows are added up in pieces, and the pieces in double.
template <class S>
double dot(const S* a, const S* b, std::int64_t width) {
  using P = Pack<Widened<S>>;
  constexpr std::int64_t piece = 64 * P::lanes;
  double total = 0;
  for (std::int64_t start = 0; start < width; start += piece) {
    P sum;
    for (std::int64_t i = start; i < std::min(width, start + piece); i += P::lanes) {
      sum = mul_add(load(a + i, width - i), load(b + i, width - i), sum);
    }
    total += hn::GetLane(hn::SumOfLanes(typename P::Tag(), sum.raw));
  }
  return total;
}

template <class S>
void dot_rows(const Tensor& a, const Tensor& a_rows, const Tensor& b, const Tensor& b_rows,
              const Tensor& out) {
  const std::int64_t width = a.size(1);
  const auto row = [width](const Tensor& table, const Tensor& rows) {
    return [width, data = table.data<const S>(), picks = rows.data<const std::int64_t>()](
               std::int64_t i) { return data + picks[i] * width; };
  };
  parallel_for(out.numel(), ceil_div(65536, std::max<std::int64_t>(width, 32)),
               [width, left = row(a, a_rows), right = row(b, b_rows), results = out.data<S>()](
                   std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) {
                   if (i + prefetch_distance < end)
                     prefetch_row(left(i + prefetch_distance), width);
                   results[i] = S(dot(left(i), right(i), width));
                 }
               });
}

void dot_rows_of_any_dtype(const Tensor& a, const Tensor& a_rows, const Tensor& b,
                           const Tensor& b_rows, const Tensor& out) {
  dispatch_floating("gather_dot", out.dtype(),
                    [&]<class S>() { dot_rows<S>(a, a_rows, b, b_rows, out); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::gather_dot(const Tensor& a, const Tensor& a_rows, const Tensor& b,
                            const Tensor& b_rows, const Tensor& out) {
  EMBER_FOR_TARGET(dot_rows_of_any_dtype)(a, a_rows, b, b_rows, out);
}

}  // namespace ember::detail::cpu
#endif
