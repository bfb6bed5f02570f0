#pragma once

#include <cstdint>

#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// An `Epilogue`, or none, and the contiguous result that it belongs to.
struct BoundEpilogue {
  const Epilogue* epilogue = nullptr;
  const void* result = nullptr;

  explicit operator bool() const { return epilogue != nullptr; }

  /// Applies it to `rows` finished runs of `length` elements, which start `pitch` apart.
  template <class T>
  void operator()(const T* first, std::int64_t length, std::int64_t rows = 1,
                  std::int64_t pitch = 0) const {
    if (epilogue == nullptr) return;
    const std::int64_t index = first - static_cast<const T*>(result);
    if (rows == 1 || pitch == length) return epilogue->apply(index, rows * length);
    epilogue->apply(index, length, rows, pitch);
  }
};

}  // namespace ember::detail::cpu
