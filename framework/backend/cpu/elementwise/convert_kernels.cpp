// Converts strips between dtypes, for each target.

#include "framework/backend/cpu/elementwise/strip.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/elementwise/convert_kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
void convert_strip(const void* from, void* to, std::int64_t count) {
  const From* HWY_RESTRICT source = static_cast<const From*>(from);
  To* HWY_RESTRICT target = static_cast<To*>(to);
  if constexpr (std::same_as<Widened<From>, float> && std::same_as<Widened<To>, float>) {
    for (std::int64_t i = 0; i < count; i += Pack<float>::lanes) {
      store(load(source + i, count - i), target + i, count - i);
    }
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
  }
}

ConvertKernel converter_for(DType from, DType to) {
  return dispatch(from, [&]<class From>() {
    return dispatch(to, [&]<class To>() -> ConvertKernel { return &convert_strip<From, To>; });
  });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

ConvertKernel convert_kernel(DType from, DType to) {
  return EMBER_FOR_TARGET(converter_for)(from, to);
}

}  // namespace ember::detail::cpu
#endif
