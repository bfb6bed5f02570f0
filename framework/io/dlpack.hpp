#pragma once

// Tensors shared with other libraries in the same process, without a copy.

#include "framework/autograd/variable.hpp"

/// From <dlpack/dlpack.h>, of version 0.6 or later.
struct DLManagedTensor;

namespace ember::io {

/// Exports a dense Variable's elements, which live until the consumer calls the result's `deleter`.
/// Until then the export counts as a mutable span. It waits for the work queued on a GPU.
[[nodiscard]] DLManagedTensor* to_dlpack(const Variable& variable);

/// A Variable on another library's elements, as `from_blob` gives. It calls the `deleter` when
/// nothing refers to them any more. If it throws, the tensor is still the caller's.
[[nodiscard]] Variable from_dlpack(DLManagedTensor* tensor);

}  // namespace ember::io
