#pragma once

// The choice of a convolution's algorithm. The tensors are as algorithms.hpp has them.

#include <cstdint>
#include <optional>

#include "framework/backend/cpu/conv/algorithms.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::detail::cpu {

/// The algorithm for an unknown output or input, and what it makes of one weight's values.
template <class S>
class Route {
  using T = Widened<S>;

 public:
  Route(const Convolution& plan, Convolution::Unknown unknown, const S* weight);

  /// Whether making one may take work on the weight, which keeping it would save.
  [[nodiscard]] static bool transforms_weight(const Convolution& plan,
                                              Convolution::Unknown unknown);
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  /// `weight` has the same values as before, but may lie elsewhere.
  void run(const S* known, const S* weight, const T* bias, S* result,
           const BoundEpilogue& epilogue) const;

 private:
  enum class Algorithm : std::uint8_t { im2col, direct, winograd };

  void choose_forward(const S* weight);
  void choose_backward(const S* weight);

  Convolution plan_;
  WeightOrder order_;    ///< transposed for an unknown input
  Convolution forward_;  ///< the one whose output is unknown
  Algorithm algorithm_ = Algorithm::im2col;
  std::optional<Scratch<S>> flipped_;
  std::optional<Scratch<T>> points_;
  std::int64_t bytes_ = 0;
};

/// Writes the weight's gradient to `weight`.
template <class S>
void backward_weight(const Convolution& plan, const S* input, const S* output, Widened<S>* weight);

}  // namespace ember::detail::cpu
