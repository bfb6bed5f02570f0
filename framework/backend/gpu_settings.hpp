#pragma once

// Choices that affect GPU kernels alone. They hold for the whole process.

#include <cstdint>

namespace ember {

/// Whether float32 products and convolutions may round their inputs to TF32's 10 bits of mantissa,
/// which lets them use tensor cores. The default is no.
[[nodiscard]] bool allow_tf32();
/// Changes that.
void set_allow_tf32(bool allow);

/// Whose kernels pool. Ember's, the default, also take whatever cuDNN's do not support.
enum class PoolingEngine : std::uint8_t { ember, cudnn };

/// The engine in use.
[[nodiscard]] PoolingEngine pooling_engine();
/// Changes it.
void set_pooling_engine(PoolingEngine engine);

}  // namespace ember
