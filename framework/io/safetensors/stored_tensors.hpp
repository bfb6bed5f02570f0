#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "framework/io/safetensors.hpp"

namespace ember::detail {

/// A file's tensors as they are stored, with three for a sparse Variable. Errors give the cause
/// alone.
class StoredTensors {
 public:
  explicit StoredTensors(io::SafetensorsFile file) : file_(std::move(file)) {}

  [[nodiscard]] std::vector<std::string> keys() const;
  /// A tensor without its elements.
  [[nodiscard]] Signature signature(const std::string& key) const;
  /// A tensor's elements from the row-major position `first` on, in `shape`.
  [[nodiscard]] Tensor read(const std::string& key, std::int64_t first, const Shape& shape) const;

 private:
  io::SafetensorsFile file_;
};

}  // namespace ember::detail
