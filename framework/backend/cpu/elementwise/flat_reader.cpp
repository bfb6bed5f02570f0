#include "framework/backend/cpu/elementwise/flat_reader.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "framework/backend/cpu/elementwise/tiling.hpp"

namespace ember::detail::cpu {
namespace {

template <class Word>
void repeat_word(const std::byte* element, std::byte* to, std::int64_t count) {
  constexpr std::int64_t size = sizeof(Word);
  Word word;
  std::memcpy(&word, element, size);
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + i * size, &word, size);
}

}  // namespace

void repeat_element(const std::byte* element, std::int64_t size, std::byte* to,
                    std::int64_t count) {
  with_word(size, [&]<class Word>(Word) { repeat_word<Word>(element, to, count); });
}

FlatReader::FlatReader(const Tensor& tensor) : tensor_(tensor) {
  const Layout row_major = Layout::contiguous(tensor.shape());
  const LoopPlan plan(tensor.shape(), std::array{&row_major, &tensor.layout()});
  std::int64_t covered = 1;
  for (const auto& [extent, strides] : std::span(plan.axes).first(plan.rank)) {
    axes_.push_back({extent, strides[1]});
    covered *= extent;
    if (strides[1] != 0) period_ = covered;
  }
}

bool FlatReader::is_fast() const {
  const auto& [extent, stride] = axes_[0];
  if (tensor_.numel() <= tile_capacity || period_ <= tile_capacity / 8) return true;
  return axes_.size() == 1 || (extent >= shortest_run && stride < shortest_run);
}

TileValue FlatReader::read(std::int64_t first, std::int64_t count, std::byte* buffer) const {
  const std::int64_t size = size_of(tensor_.dtype());
  const auto& [extent, stride] = axes_[0];
  if (stride <= 1 && (axes_.size() == 1 || first % extent + count <= extent)) {
    const std::byte* const start = tensor_.bytes() + offset_of(first) * size;
    if (stride == 1) return {start, Strip::advancing};
    repeat_element(start, size, buffer, widest_vector / size);
    return {buffer, Strip::constant};
  }

  std::int64_t known = std::min(count, period_);
  with_word(size, [&]<class Word>(Word) { gather<Word>(first, known, buffer); });
  for (; known < count; known *= 2) {
    std::memcpy(buffer + known * size, buffer,
                static_cast<std::size_t>(std::min(known, count - known) * size));
  }
  return {buffer, Strip::advancing};
}

std::int64_t FlatReader::offset_of(std::int64_t index) const {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis + 1 < axes_.size(); ++axis) {
    offset += index % axes_[axis].extent * axes_[axis].stride;
    index /= axes_[axis].extent;
  }
  return offset + index * axes_.back().stride;
}

template <class Word>
void FlatReader::gather(std::int64_t first, std::int64_t count, std::byte* to) const {
  constexpr std::int64_t size = sizeof(Word);
  const auto [extent, stride] = axes_[0];
  const Axis rows = axes_.size() > 1 ? axes_[1] : Axis{1, 0};
  std::int64_t column = first % extent;
  // Only a step along the third axis or beyond takes divisions.
  for (std::int64_t row = first / extent; count > 0;) {
    const std::byte* const start = tensor_.bytes() + offset_of(row * extent) * size;
    const std::int64_t rows_left = rows.extent - row % rows.extent;
    for (std::int64_t i = 0; i < rows_left && count > 0; ++i, ++row, column = 0) {
      const std::byte* const from = start + (i * rows.stride + column * stride) * size;
      const std::int64_t length = std::min(extent - column, count);
      if (stride == 0) {
        repeat_word<Word>(from, to, length);
      } else if (stride == 1) {
        std::memcpy(to, from, static_cast<std::size_t>(length * size));
      } else {
        for (std::int64_t k = 0; k < length; ++k)
          std::memcpy(to + k * size, from + k * stride * size, size);
      }
      to += length * size;
      count -= length;
    }
  }
}

}  // namespace ember::detail::cpu
