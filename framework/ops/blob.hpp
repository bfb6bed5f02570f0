#pragma once

#include <memory>
#include <optional>
#include <type_traits>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `from_blob`.
struct BlobOptions {
  std::optional<Strides> strides = {};  ///< in elements; row-major by default
  /// Held for as long as anything refers to the memory. Without one, the caller must keep it alive.
  std::shared_ptr<const void> owner = {};
  Device device = {};  ///< where the memory is
  bool requires_grad = false;
};

/// A Variable on memory of your own, without a copy. Ember writes there only when told to, never to
/// reuse it for a result. It cannot notice writes from outside, so leave the memory unchanged
/// between an operation and its backward. Apart from strides of 0, elements must not overlap.
[[nodiscard]] Variable from_blob(void* data, DType dtype, const Shape& shape,
                                 const BlobOptions& options = {});

/// The same with the dtype of `T`.
template <class T>
[[nodiscard]] Variable from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  static_assert(!std::is_const_v<T>, "any Variable can be written to: from_values makes a copy");
  return from_blob(data, dtype_of<T>, shape, options);
}

}  // namespace ember
