#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "framework/data/tables/table_format.hpp"

namespace ember::detail {

/// Reads the cells of one column as numbers.
class NumberColumn {
 public:
  /// An integer `dtype` must hold each number exactly.
  NumberColumn(const TableFormat& format, std::size_t index, std::optional<double> missing,
               DType dtype = DType::float64);

  [[nodiscard]] std::size_t index() const { return index_; }

  [[nodiscard]] double read(std::string_view text, std::int64_t line) {
    // Most cells are a few digits, which need none of the rules.
    std::uint64_t digits = 0;
    std::size_t at = 0;
    for (; at < text.size() && text[at] >= '0' && text[at] <= '9'; ++at)
      digits = 10 * digits + static_cast<std::uint64_t>(text[at] - '0');
    const bool is_digits = at == text.size() && at > 0 && at < 16;
    const double number =
        is_digits ? static_cast<double>(static_cast<std::int64_t>(digits)) : parse(text, line);
    if (is_integral_) check_exact(number, line);
    return number;
  }

 private:
  double parse(std::string_view text, std::int64_t line);
  void check_mark(std::string_view text, std::int64_t line, double number);
  void check_exact(double number, std::int64_t line) const;
  [[nodiscard]] std::string name() const;

  const TableFormat* format_;
  std::size_t index_;
  std::optional<double> missing_;
  DType dtype_;
  bool is_integral_;
  char mark_;
  bool is_proven_;
  bool has_warned_ = false;
};

}  // namespace ember::detail
