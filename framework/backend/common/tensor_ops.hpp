#pragma once

// The everyday combinations of an allocation and a kernel, for the layers that work on Tensors.

#include <cstdint>
#include <initializer_list>

#include "framework/backend/backend.hpp"

namespace ember::detail {

/// Copies with broadcasting and conversion, between any devices. The two must not overlap.
void copy_into(const Tensor& from, const Tensor& to);
void fill(const Tensor& tensor, Scalar value);
[[nodiscard]] Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device);

/// A contiguous copy.
[[nodiscard]] Tensor copied(const Tensor& tensor);
/// Each of these returns the tensor itself if it already is what is asked for.
[[nodiscard]] Tensor contiguous(const Tensor& tensor);
[[nodiscard]] Tensor contiguous(const Tensor& tensor, DType dtype);
[[nodiscard]] Tensor converted(const Tensor& tensor, DType dtype);
[[nodiscard]] Tensor on_device(const Tensor& tensor, Device device);
/// A view where strides allow one, else a copy.
[[nodiscard]] Tensor reshaped(const Tensor& tensor, const Shape& shape);

/// Applies a map in the dtype of `out`.
void map_into(const Tensor& out, Map map, std::initializer_list<MapInput> inputs);

/// Sums over the dimensions along which `shape` broadcasts to the tensor's.
[[nodiscard]] Tensor summed_to(const Tensor& tensor, const Shape& shape);

/// int64 0, 1, ... `count - 1`.
[[nodiscard]] Tensor iota_tensor(std::int64_t count, Device device);

/// Rows of `table` [rows, width], chosen by contiguous int64 indices of any shape: [numel, width].
[[nodiscard]] Tensor take_rows(const Tensor& table, const Tensor& rows);

/// Writes rows to a table with any strides.
void overwrite_rows(const TableRows& rows, const Tensor& table);

/// The value of a one-element tensor. Waits for its device. A compiled function replays only while
/// it stays the same, so it suits checks, and not numbers that go into results.
[[nodiscard]] Scalar read_scalar(const Tensor& tensor);

}  // namespace ember::detail
