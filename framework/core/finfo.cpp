#include "framework/core/finfo.hpp"

namespace ember {

FloatInfo finfo(DType dtype) {
  const auto limits = [dtype](double eps, double highest_power, double tiny, double resolution) {
    const double max = (2 - eps) * highest_power;
    const int bits = 8 * static_cast<int>(size_of(dtype));
    return FloatInfo{dtype, bits, eps, max, -max, tiny, tiny, resolution};
  };
  switch (dtype) {
    case DType::float16: return limits(0x1p-10, 0x1p15, 0x1p-14, 1e-3);
    case DType::bfloat16: return limits(0x1p-7, 0x1p127, 0x1p-126, 1e-2);
    case DType::float32: return limits(0x1p-23, 0x1p127, 0x1p-126, 1e-6);
    case DType::float64: return limits(0x1p-52, 0x1p1023, 0x1p-1022, 1e-15);
    default: detail::refuse_non_floating("finfo", dtype);
  }
}

}  // namespace ember
