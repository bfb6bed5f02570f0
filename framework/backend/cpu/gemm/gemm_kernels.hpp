#pragma once

// The kernels that `gemm` chooses among. Each takes a product with no extent of 0, whose `c` and
// `addend` have a column stride of 1.

#include "framework/backend/cpu/gemm/gemm.hpp"
#include "framework/backend/cpu/gemm/lookahead.hpp"

namespace ember::detail::cpu {

/// Adds up rows of `b`, scaled by elements of `a`. Both may have any strides.
template <class T>
void multiply_by_panels(const Product<T>& product, const PackedPanels<T>& panels);

/// The same for a few rows and `panels` that are in the cache, which leaves memory free to bring
/// the lines `ahead` meanwhile.
template <class T>
void multiply_fetching(const Product<T>& product, const PackedPanels<T>& panels, CacheLines ahead);

/// As `packed_size`, for a product that `multiply_by_panels` takes.
template <class T>
[[nodiscard]] std::int64_t size_of_panels(const Product<T>& product);
template <>
[[nodiscard]] std::int64_t size_of_panels(const Product<BFloat16>& product);

/// Takes dot products, which needs no copy of `b`. Both operands have a stride of 1 along k.
template <class T>
void multiply_by_dots(const Product<T>& product);

/// Either of those, for 16-bit floats.
template <class T, class Out>
void multiply_halves(const Product<T, Out>& product, const PackedPanels<T>& panels, bool by_dots);

}  // namespace ember::detail::cpu
