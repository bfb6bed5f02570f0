#pragma once

// Converts elements between files and tensors, for every format.

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "framework/autograd/variable.hpp"
#include "framework/core/function_ref.hpp"

namespace ember::detail {

/// A type of element that files hold.
struct StoredType {
  std::string_view safetensors_name;
  std::string_view numpy_name;  ///< without the byte order; empty if NumPy has none
  std::string_view torch_name;
  std::int64_t size;
  DType dtype;  ///< what it loads as
  /// Turns stored elements at the start of a buffer into those of `dtype`. Null if they are that.
  void (*convert)(std::byte* elements, std::int64_t count) = nullptr;
};

[[nodiscard]] std::span<const StoredType> stored_types();
/// The type that a dtype is saved as.
[[nodiscard]] const StoredType& stored_type(DType dtype);

/// The bytes that such elements take in a file. Refuses a count that overflows.
[[nodiscard]] std::int64_t stored_bytes(const StoredType& type, const Shape& shape);

/// A contiguous host tensor, whose stored bytes `read(into, count)` puts straight into it.
[[nodiscard]] Tensor read_elements(const StoredType& type, const Shape& shape, std::endian order,
                                   FunctionRef<void(std::byte*, std::int64_t)> read);

/// Refuses a Variable that is not one dense array in this process.
void check_savable(std::string_view what, const Variable& variable);

/// A dense Variable's elements as files hold them: row-major and little-endian. Only one that is
/// not contiguous on the CPU is copied.
class HostBytes {
 public:
  explicit HostBytes(const Variable& variable);
  [[nodiscard]] std::string_view view() const;

 private:
  Tensor tensor_;
};

}  // namespace ember::detail
