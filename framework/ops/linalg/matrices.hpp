#pragma once

// What the functions of `linalg` share: their checks, and the two kernels for batches of any shape.

#include <cstdint>

#include "framework/autograd/variable.hpp"
#include "framework/backend/plans/linalg.hpp"

namespace ember::detail {

/// Checks that `a` is a batch of float matrices, and gives it in at least float32.
[[nodiscard]] Variable float_matrices(const char* operation, const Variable& a);
/// The same for square ones.
[[nodiscard]] Variable square_matrices(const char* operation, const Variable& a);

/// Checks that two operands are dense, on one device and of one dtype. Under Autocast, 16-bit
/// floats may meet float32.
void check_operands(const char* operation, const Variable& a, const Variable& b);

/// A result, contiguous and in the dtype that the operation gives for `input`: float32 under
/// Autocast.
[[nodiscard]] Variable narrowed_like(const Variable& result, const Variable& input);

/// Each matrix transposed.
[[nodiscard]] inline Variable flipped(const Variable& a) { return a.transpose(-2, -1); }

/// Identity matrices with the shape, dtype and device of `a`, as an expanded view.
[[nodiscard]] Variable identities_like(const Variable& a);

/// Throws if the bool `failed` holds for a matrix of the batch. `problem` goes on from "the
/// matrix".
void refuse_failed(const char* operation, const Variable& failed, const char* problem);

/// How many columns Q or U has, for `eigh` whether there are vectors.
enum class Vectors : std::uint8_t { none, reduced, full };

/// The results of a `Factorization`, with the batch dimensions of its input and off the tape.
struct MatrixFactors {
  Variable factors;
  Variable left;
  Variable right;
  Variable values;
  Variable pivots;
  Variable status;
};

[[nodiscard]] MatrixFactors factorized(const char* operation, Factorization::Kind kind,
                                       const Variable& a, Vectors vectors = Vectors::none);

/// How a `LinearSystem` reads its matrices.
struct SystemForm {
  LinearSystem::Kind kind = LinearSystem::Kind::lu;
  bool transposed = false;
  bool unit_diagonal = false;
};

/// The solutions for the matrices `b`, contiguous and off the tape. The batches broadcast. Only an
/// `lu` has `pivots`.
[[nodiscard]] Variable solutions_of(const char* operation, SystemForm form,
                                    const Variable& matrices, const Variable& pivots,
                                    const Variable& b);

/// `solutions_of` on the tape, as a function of `a` and `b`. The `factors` are those of `a`, or for
/// a triangle its own elements.
[[nodiscard]] Variable solved(const char* operation, SystemForm form, const Variable& a,
                              const Variable& factors, const Variable& pivots, const Variable& b);

}  // namespace ember::detail
