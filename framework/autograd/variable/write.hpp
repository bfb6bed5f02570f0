#pragma once

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// Whether a write to `target` would go on the tape even if what is written needs no gradient.
[[nodiscard]] bool write_is_recorded(const Variable& target);
/// Whether a write of `source`, or of something computed from it, would.
[[nodiscard]] bool write_is_recorded(const Variable& target, const Variable& source);

/// Refuses a target that overlaps itself or is sealed.
void check_writable(const char* operation, const Tensor& target);

/// Whether the new value of a target was computed from its old one. If not, the old one's gradient
/// is zero.
enum class OldValue : bool { discarded, used };

/// Overwrites `target` with `source`, broadcast and converted, and moves it (for a view, its base)
/// to a new place on the tape. A dense target takes a dense source. A sparse one takes a
/// sparse source, or a dense one computed from it, and then becomes dense. A source
/// that has the target's own elements is only recorded.
void write(const char* operation, const Variable& target, const Variable& source,
           OldValue old = OldValue::discarded);

}  // namespace ember::detail
