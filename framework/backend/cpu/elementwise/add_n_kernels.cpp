#include "framework/backend/cpu/elementwise/add_n_kernels.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/elementwise/add_n_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T, std::size_t... k>
void add_terms(const SumStrip& strip) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  const T* const terms[] = {static_cast<const T*>(strip.terms[k])...};
  const std::int64_t masks[] = {strip.masks[k]...};
  T* const out = static_cast<T*>(strip.out);
  const std::int64_t count = strip.count;

  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    // The hardware prefetcher falls behind on so many streams.
    if constexpr (!is_scalar_target)
      (__builtin_prefetch(terms[k] + (i & masks[k]) + 1024 / sizeof(T)), ...);
    hn::StoreU((... + hn::LoadU(tag, terms[k] + (i & masks[k]))), tag, out + i);
  }
  for (; i < count; ++i) out[i] = static_cast<T>((... + terms[k][i & masks[k]]));
}

/// Integers are added as unsigned ones, which wrap.
template <std::size_t... k>
SumKernel kernel_over(DType dtype, std::index_sequence<k...> /*terms*/) {
  switch (dtype) {
    case DType::uint8: return add_terms<std::uint8_t, k...>;
    case DType::int32: return add_terms<std::uint32_t, k...>;
    case DType::int64: return add_terms<std::uint64_t, k...>;
    case DType::float32: return add_terms<float, k...>;
    default: return add_terms<double, k...>;
  }
}

SumKernel kernel_for(DType dtype) {
  return kernel_over(dtype, std::make_index_sequence<SumStrip::width>());
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

SumKernel sum_kernel(DType dtype) { return EMBER_FOR_TARGET(kernel_for)(dtype); }

}  // namespace ember::detail::cpu
#endif
