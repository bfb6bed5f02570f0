#include "framework/backend/cpu/reduce/banded_sum.hpp"

#include <algorithm>
#include <cstring>

#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// A contiguous tensor without memory.
Tensor outline(const Shape& shape, DType dtype) {
  return {Storage::borrow(nullptr, shape.numel() * size_of(dtype), Device::cpu(), {}), dtype,
          Layout::contiguous(shape)};
}

}  // namespace

BandedSum::BandedSum(const Chain::Sum& sum, DType input)
    : Blocking(sum.plan, outline(sum.input, input), sum.dims, sum.out),
      out_(sum.out),
      convert_(convert_kernel(dtype_, out_.dtype())),
      numel_(sum.input.numel()),
      max_lines_(Partials::capacity / size_of(dtype_)),
      band_(find_band()) {}

std::int64_t BandedSum::find_band() const {
  if (!out_.is_contiguous() || tiles_.plan().rank > 1) return 0;
  const LoopPlan::Axis& kept = tiles_.axis();
  const LoopPlan::Axis& reduced = blocks_.axis();
  const std::int64_t length = blocks_.run_at(LoopCursor(blocks_.plan(), 0, 0));
  // The sum of everything, over leading dimensions, and over trailing ones or both.
  if (kept.extent == 1) return length;
  if (!along_) return kept.strides[source] == 1 ? length * kept.extent : 0;
  return reduced.strides[source] == 1 && length == reduced.extent ? length : 0;
}

void BandedSum::take(const std::byte* elements, std::int64_t first, std::int64_t count,
                     std::byte* partials) const {
  const std::int64_t size = size_of(dtype_);
  Partials sums;
  const auto reduce = [&](std::int64_t from, std::int64_t lines, std::int64_t length,
                          std::int64_t stride, std::int64_t to) {
    (along_ ? kernels_.along : kernels_.across)(
        {elements + from * size, lines, length, stride, 0, 0}, 0, sums);
    std::memcpy(partials + to * size, sums.first, static_cast<std::size_t>(lines * size));
  };

  const std::int64_t width = out_.numel();
  for (std::int64_t done = 0, band = first / band_; done < count;) {
    const std::int64_t length = std::min(band_, count - done);
    const std::int64_t bands = along_ ? std::min((count - done) / length, max_lines_) : 1;
    if (along_) {
      reduce(done, bands, length, length, band);
    } else {
      for (std::int64_t line = 0; line < width; line += max_lines_) {
        reduce(done + line, std::min(max_lines_, width - line), length / width, width,
               band * width + line);
      }
    }
    done += bands * length;
    band += bands;
  }
}

void BandedSum::finish(const std::byte* partials) const {
  const std::int64_t tiles = ceil_div(out_.numel(), max_lines_);
  if (tiles == 1) return finish_tile(partials, 0);
  parallel_for(tiles, ceil_div(grain_, blocks_.plan().count() * max_lines_),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t i = begin; i < end; ++i) finish_tile(partials, i * max_lines_);
               });
}

void BandedSum::finish_tile(const std::byte* partials, std::int64_t first_line) const {
  const std::int64_t size = size_of(dtype_);
  const std::int64_t lines = std::min(max_lines_, out_.numel() - first_line);
  std::int64_t at = first_line;
  const auto next = [&](Partials& block) {
    std::memcpy(block.first, partials + at * size, static_cast<std::size_t>(lines * size));
    block.lines = lines;
    block.length = 0;
    at += out_.numel();
  };

  Partials total;
  merge_pairwise(first_block_of(1), total, next);
  for (std::int64_t chunk = 1; chunk < chunks_; ++chunk) {
    Partials other;
    merge_pairwise(first_block_of(chunk + 1) - first_block_of(chunk), other, next);
    kernels_.merge(total, other);
  }
  total.length = numel_ / out_.numel();
  kernels_.finish(total, 0, total.first);
  convert_(total.first, out_.bytes() + first_line * size_of(out_.dtype()), lines);
}

}  // namespace ember::detail::cpu
