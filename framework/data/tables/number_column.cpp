#include "framework/data/tables/number_column.hpp"

#include <cmath>
#include <utility>

#include "framework/data/tables/messages.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {

NumberColumn::NumberColumn(const TableFormat& format, std::size_t index,
                           std::optional<double> missing, DType dtype)
    : format_(&format),
      index_(index),
      missing_(missing),
      dtype_(dtype),
      is_integral_(!is_floating(dtype)) {
  const std::optional<char> proven =
      format.options.decimal ? format.options.decimal : format.marks.of_column(index);
  is_proven_ = proven.has_value();
  mark_ = proven.value_or(format.marks.of_table().value_or(format.usual_mark()));
}

double NumberColumn::parse(std::string_view text, std::int64_t line) {
  if (const std::optional<double> number = parse_number(text, mark_)) {
    if (!is_proven_) check_mark(text, line, *number);
    return std::isnan(*number) ? missing_.value_or(*number) : *number;
  }
  if (const std::optional<bool> truth = parse_boolean(text)) return *truth ? 1 : 0;
  if (missing_ && is_missing(text)) return *missing_;
  fail("{}, line {}: expected a number{} in column {}, but found {}", format_->source, line,
       is_number(text) ? fmt::format(" with the decimal mark '{}'", mark_) : "", name(),
       text.empty() ? "an empty cell" : in_quotes(text));
}

/// In a column that proves no mark, 1,234 is read as the other columns and the delimiter suggest.
void NumberColumn::check_mark(std::string_view text, std::int64_t line, double number) {
  const char other = mark_ == '.' ? ',' : '.';
  const bool has_thousands = text.find(other) != std::string_view::npos;
  const bool both_suggest_it = format_->marks.of_table() == format_->usual_mark();
  if (!has_thousands && (mark_ == '.' || both_suggest_it)) return;
  if (const std::optional<double> rival = parse_number(text, other);
      !rival || *rival == number || std::isnan(number)) {
    return;
  }
  if (has_thousands && !both_suggest_it) {
    fail(
        "{}, line {}: {} in column {} may have decimals or thousands. Name the decimal mark, or "
        "save the numbers without thousands separators.",
        format_->source, line, in_quotes(text), name());
  }
  if (std::exchange(has_warned_, true)) return;
  warn_of_line("decimal", format_->source, line,
               fmt::format("{} in column {} is read as {}, but the column does not show that the "
                           "decimal mark is '{}'. The option `decimal` settles it.",
                           in_quotes(text), name(), number, mark_));
}

void NumberColumn::check_exact(double number, std::int64_t line) const {
  // From 2^53 on, reading it as a double may already have changed it.
  const bool is_whole = number == std::floor(number) && std::abs(number) < 0x1p53;
  if (is_whole &&
      (dtype_ == DType::boolean ? number == 0 || number == 1
                                : Scalar(static_cast<std::int64_t>(number)).fits(dtype_))) {
    return;
  }
  fail("{}, line {}: {} in column {} cannot be read as {} exactly", format_->source, line, number,
       name(), dtype_);
}

std::string NumberColumn::name() const { return in_quotes(format_->columns.all()[index_]); }

}  // namespace ember::detail
