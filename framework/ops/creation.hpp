#pragma once

// New Variables. All are contiguous, and leaves.

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of the functions that make a Variable.
struct TensorOptions {
  std::optional<DType> dtype = {};    ///< float32, unless the function says otherwise
  std::optional<Device> device = {};  ///< the CPU, unless the function says otherwise
  bool requires_grad = false;
};

/// Uninitialised.
[[nodiscard]] Variable empty(const Shape& shape, const TensorOptions& options = {});
/// Keeps `empty({2, 3})` from meaning `std::empty` under `using namespace std`.
template <detail::Integer T>
[[nodiscard]] Variable empty(std::initializer_list<T> shape) {
  return empty(Shape(std::vector<std::int64_t>(shape.begin(), shape.end())));
}
/// Filled with 0.
[[nodiscard]] Variable zeros(const Shape& shape, const TensorOptions& options = {});
/// Filled with 1.
[[nodiscard]] Variable ones(const Shape& shape, const TensorOptions& options = {});
/// Filled with `value`. An integer gives int64, and a bool gives bool.
[[nodiscard]] Variable full(const Shape& shape, Scalar value, const TensorOptions& options = {});
/// A matrix with 1 on its diagonal and 0 elsewhere; square, unless `columns` is given.
[[nodiscard]] Variable eye(std::int64_t rows, const TensorOptions& options = {});
[[nodiscard]] Variable eye(std::int64_t rows, std::int64_t columns,
                           const TensorOptions& options = {});

/// The `_like` forms are dense, with the shape of `x`, and by default its dtype and device.
[[nodiscard]] Variable empty_like(const Variable& x, const TensorOptions& options = {});
/// That of a sparse `x` is sparse, and stores nothing.
[[nodiscard]] Variable zeros_like(const Variable& x, const TensorOptions& options = {});
[[nodiscard]] Variable ones_like(const Variable& x, const TensorOptions& options = {});
[[nodiscard]] Variable full_like(const Variable& x, Scalar value,
                                 const TensorOptions& options = {});

/// 0, 1, ... up to but without `end`. Integer arguments give int64.
[[nodiscard]] Variable arange(Scalar end, const TensorOptions& options = {});
/// `start`, `start + step`, ... up to but without `end`.
[[nodiscard]] Variable arange(Scalar start, Scalar end, Scalar step = 1,
                              const TensorOptions& options = {});
/// `steps` evenly spaced numbers from `start` to `end`, both included.
[[nodiscard]] Variable linspace(double start, double end, std::int64_t steps,
                                const TensorOptions& options = {});

/// The rows and columns of the elements that `tril` keeps in a matrix of that size, in row-major
/// order: int64 [2, count].
[[nodiscard]] Variable tril_indices(std::int64_t row, std::int64_t col, std::int64_t offset = 0,
                                    const TensorOptions& options = {});
/// The same for `triu`.
[[nodiscard]] Variable triu_indices(std::int64_t row, std::int64_t col, std::int64_t offset = 0,
                                    const TensorOptions& options = {});

namespace detail {

/// `empty`, for another operation, whose name its errors carry.
[[nodiscard]] Variable new_leaf(const char* operation, const Shape& shape,
                                const TensorOptions& options);

[[nodiscard]] Variable from_host(const void* values, std::size_t count, DType dtype,
                                 const Shape& shape, const TensorOptions& options);

/// The options with the dtype and device of `x` where they name none.
[[nodiscard]] TensorOptions like(const Variable& x, TensorOptions options);

}  // namespace detail

/// A copy of the values, in row-major order. By default it is 1-D, with the dtype of `T`.
template <class T>
[[nodiscard]] Variable from_values(std::span<const T> values, const Shape& shape,
                                   const TensorOptions& options = {}) {
  return detail::from_host(values.data(), values.size(), dtype_of<T>, shape, options);
}
template <class T>
[[nodiscard]] Variable from_values(std::span<const T> values) {
  return from_values<T>(values, {values.size()});
}
template <class T>
[[nodiscard]] Variable from_values(std::initializer_list<T> values, const Shape& shape,
                                   const TensorOptions& options = {}) {
  return from_values<T>(std::span(values), shape, options);
}
template <class T>
[[nodiscard]] Variable from_values(std::initializer_list<T> values) {
  return from_values<T>(std::span(values));
}
template <class T, std::size_t N>
[[nodiscard]] Variable from_values(const std::array<T, N>& values, const Shape& shape = {N},
                                   const TensorOptions& options = {}) {
  return from_values<T>(std::span<const T>(values), shape, options);
}
template <class T>
[[nodiscard]] Variable from_values(const std::vector<T>& values, const Shape& shape,
                                   const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {  // a vector of bools holds bits
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return detail::from_host(bytes.data(), bytes.size(), DType::boolean, shape, options);
  } else {
    return from_values<T>(std::span(values), shape, options);
  }
}
template <class T>
[[nodiscard]] Variable from_values(const std::vector<T>& values) {
  return from_values<T>(values, {values.size()});
}

}  // namespace ember
