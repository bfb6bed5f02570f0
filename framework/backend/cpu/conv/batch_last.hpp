#pragma once

// im2col copies rows of windows, and on small planes those are shorter than a vector. Moving some
// images of the batch to a last axis, which the kernel does not span, makes them long again.

#include <cstdint>
#include <optional>

#include "framework/backend/cpu/conv/partition.hpp"
#include "framework/backend/cpu/gemm/copy_kernels.hpp"

namespace ember::detail::cpu {

/// The same convolution with such an axis, where that pays.
[[nodiscard]] inline std::optional<Convolution> with_batch_last(Convolution plan) {
  const auto [depth, height, width] = plan.axes;
  std::int64_t images = std::min<std::int64_t>(plan.batch, 32);
  while (plan.batch % images != 0) --images;
  if (depth != WindowAxis() || width.output >= 16 || images < 2 * width.output || images < 8 ||
      plan.taps() < height.stride * width.stride)
    return {};
  plan.batch /= images;
  plan.axes = {height, width, {.input = images, .output = images}};
  return plan;
}

/// Room for the input or the output of a plan from `with_batch_last`.
template <class S>
class BatchLast {
 public:
  BatchLast(const Convolution& plan, const Shape& shape)
      : batch_(plan.batch),
        images_(plan.axes[2].input),
        size_(shape.numel() / batch_ / images_),
        room_(shape.numel()) {}

  [[nodiscard]] S* data() const { return room_.data(); }

  const S* read(const S* tensor) const {
    for_each_piece([&](std::int64_t plain, std::int64_t moved, std::int64_t count) {
      transpose_({tensor + plain, size_}, {&room_[moved], images_}, images_, count);
    });
    return data();
  }

  void write(S* tensor, const BoundEpilogue& epilogue) const {
    for_each_piece([&](std::int64_t plain, std::int64_t moved, std::int64_t count) {
      transpose_({&room_[moved], images_}, {tensor + plain, size_}, count, images_);
      epilogue(tensor + plain, count, images_, size_);
    });
  }

 private:
  /// Calls `body(plain, moved, count)` with the offsets of runs of elements, in both layouts.
  template <class Body>
  void for_each_piece(const Body& body) const {
    constexpr std::int64_t length = 512;
    const std::int64_t pieces = ceil_div(size_, length);
    parallel_for(batch_ * pieces, 1, [&](std::int64_t i, std::int64_t /*end*/) {
      const std::int64_t start = i / pieces * images_ * size_, first = i % pieces * length;
      body(start + first, start + first * images_, std::min(length, size_ - first));
    });
  }

  std::int64_t batch_;
  std::int64_t images_;
  std::int64_t size_;  ///< of one image
  Scratch<S> room_;
  CopyKernel<S, S> transpose_ = copy_kernels<S>().transpose;
};

}  // namespace ember::detail::cpu
