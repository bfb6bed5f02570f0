#include "framework/data/tables/records.hpp"

#include <algorithm>

#include "framework/data/tables/large_text.hpp"

namespace ember::detail {

Records::Records(std::size_t bytes) {
  reserve_in_huge_pages(bytes_, bytes + bytes / long_cell * sizeof(std::size_t) + 1);
}

void Records::push_back(const TextRow& row) {
  std::size_t at = bytes_.size();
  std::size_t end = at;
  for (const std::string_view cell : row.cells)
    end += 1 + (cell.size() < long_cell ? 0 : sizeof(std::size_t)) + cell.size();
  bytes_.resize(end);

  char* const bytes = bytes_.data();
  std::size_t index = first_cells_.back();
  for (const std::string_view cell : row.cells) {
    if (index++ % stride == 0) offsets_.push_back(at);
    const std::size_t size = cell.size();
    bytes[at++] = static_cast<char>(std::min(size, long_cell));
    if (size >= long_cell) {
      std::memcpy(bytes + at, &size, sizeof size);
      at += sizeof size;
    }
    at += cell.copy(bytes + at, size);
  }
  first_cells_.push_back(index);
  lines_.push_back(row.line);
}

TextRow Records::row(std::size_t index) const {
  TextRow row;
  row.line = lines_[index];
  Cursor cursor(*this);
  for (std::size_t column = 0; column < first_cells_[index + 1] - first_cells_[index]; ++column)
    row.cells.push_back(cursor.cell(index, column));
  return row;
}

}  // namespace ember::detail
