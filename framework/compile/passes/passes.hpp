#pragma once

// The passes, in the order in which they run. All but `fold_convolutions` keep every bit.

#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

/// Drops the steps that no result, guard or write to the outside needs.
void drop_dead_work(Program& program);

/// Moves what is computed from constants and steady buffers alone to the setup.
void hoist_constants(Program& program);

/// Makes one kernel of each convolution with a constant weight, and of the batch norm, residual and
/// clamp after it. Such kernels and pooling pass their results on channels-last.
void fold_convolutions(Program& program);

/// Moves copies from the host to a GPU to the front, so that they do not cut its graph in two.
void hoist_uploads(Program& program);

/// Sees to it that a guard that fails leaves no trace. Writes to the outside wait for the last
/// guard, or else get a backup. False if that cannot be done.
[[nodiscard]] bool protect_from_guards(Program& program);

/// Joins neighbouring maps, and sums of their results, into chains.
void fuse_chains(Program& program);

/// Gives products and convolutions the chain that follows them, and packs their constant weights.
void fuse_products(Program& program);

/// Lets elementwise steps write over an input that nothing reads again.
void reuse_in_place(Program& program);

}  // namespace ember::detail::compiler
