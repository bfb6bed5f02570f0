#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "framework/data/tables/row_reader.hpp"

namespace ember::detail {

/// Rows of cells in little more memory than their text: each cell's length takes the place of its
/// delimiter, and only every sixteenth has an offset.
class Records {
 public:
  /// Finds cells, fastest in the order in which they are stored.
  class Cursor {
   public:
    explicit Cursor(const Records& records) : records_(records), at_(records.bytes_.data()) {}

    /// Empty beyond the row's end.
    [[nodiscard]] std::string_view cell(std::size_t row, std::size_t column) {
      const std::size_t index = records_.first_cells_[row] + column;
      if (index >= records_.first_cells_[row + 1]) return {};
      if (index < next_ || index - next_ >= stride) {
        next_ = index - index % stride;
        at_ = records_.bytes_.data() + records_.offsets_[index / stride];
      }
      while (next_ < index) (void)take();
      return take();
    }

   private:
    std::string_view take() {
      std::size_t size = static_cast<unsigned char>(*at_++);
      if (size == long_cell) {
        std::memcpy(&size, at_, sizeof size);
        at_ += sizeof size;
      }
      ++next_;
      at_ += size;
      return {at_ - size, size};
    }

    const Records& records_;
    const char* at_;
    std::size_t next_ = 0;
  };

  /// Makes room for the rows of that much text.
  explicit Records(std::size_t bytes);

  void push_back(const TextRow& row);
  /// Hides the last row. None may be added afterwards.
  void pop_back() { lines_.pop_back(); }

  [[nodiscard]] std::size_t size() const { return lines_.size(); }
  /// Where a row starts.
  [[nodiscard]] std::int64_t line(std::size_t row) const { return lines_[row]; }
  /// A row's line and cells.
  [[nodiscard]] TextRow row(std::size_t index) const;

 private:
  static constexpr std::size_t stride = 16;
  static constexpr std::size_t long_cell = 255;  ///< as a length, says that the real one follows

  std::string bytes_;
  std::vector<std::size_t> offsets_;
  std::vector<std::size_t> first_cells_{0};
  std::vector<std::int64_t> lines_;
};

}  // namespace ember::detail
