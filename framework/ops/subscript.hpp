#pragma once

// Python's indexing, for reading and for assignment:
//
//     x[{1, Slice(0, 4, 2), Ellipsis, NewAxis}]    x[1, 0:4:2, ..., None]
//     x[{Slice(), ids}] += y                       x[:, ids] += y
//     x[{rows, columns}]                           x[rows, columns]
//     x[x < 0] = 0                                 x[x < 0] = 0

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>

#include "framework/autograd/operand.hpp"

namespace ember {

/// Python's `start:end:step`, where `{}` leaves a bound open. `Slice(2)` is `2:`.
struct Slice {
  explicit Slice(std::optional<std::int64_t> from = {}, std::optional<std::int64_t> to = {},
                 std::int64_t stride = 1)
      : start(from), end(to), step(stride) {}

  std::optional<std::int64_t> start;
  std::optional<std::int64_t> end;
  std::int64_t step;
};

namespace detail {
enum class Marker : bool { ellipsis, new_axis };
struct SelectionSource;
}  // namespace detail

// NOLINTBEGIN(readability-identifier-naming)
/// Python's `...`: all the dimensions that the other subscripts leave.
inline constexpr detail::Marker Ellipsis = detail::Marker::ellipsis;
/// Python's `None`: a new dimension of extent 1.
inline constexpr detail::Marker NewAxis = detail::Marker::new_axis;
// NOLINTEND(readability-identifier-naming)

/// One item between the brackets. A Variable is integer indices of any shape for one dimension, or
/// a bool mask for as many dimensions as it has. Negative integers and indices count from the end.
///
/// Several Variables broadcast together, a mask as the list of places where it holds. Their common
/// shape stands where they stood, or first if a dimension of the result lies between them.
class Subscript {
 public:
  using Item = std::variant<std::int64_t, Slice, detail::Marker, Variable>;

  template <detail::Integer T>
  Subscript(T index) : item_(static_cast<std::int64_t>(index)) {}
  Subscript(const Slice& range) : item_(range) {}
  Subscript(detail::Marker marker) : item_(marker) {}
  Subscript(const Variable& indices_or_mask) : item_(indices_or_mask) {}

  [[nodiscard]] const Item& item() const { return item_; }

 private:
  Item item_;
};

/// What `x[...]` gives: a Variable that is a view of `x`, or a copy if indices or a mask chose it.
///
/// Updating the temporary itself changes `x` either way. Where an index repeats, the last value
/// stays; `index_add` adds them all. Any other write to the copy, such as `x[ids][0] = 1` or
/// `{.out = x[ids]}`, could not reach `x` and throws. Once it is kept in a Variable, the copy is
/// like any other.
class Selection : public Variable {
 public:
  /// `x[subscripts...]`, for a list that is built at run time.
  Selection(const Variable& x, std::span<const Subscript> subscripts);
  Selection(const Selection&) = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator)
  void operator=(const Variable& source) &&;
  void operator=(Scalar value) &&;
  void copy_(const Variable& source) &&;
  void fill_(Scalar value) &&;
  void zero_() &&;
  void operator+=(Operand other) &&;
  void operator-=(Operand other) &&;
  void operator*=(Operand other) &&;
  void operator/=(Operand other) &&;

  // One that has a name, as after `auto rows = x[ids]`, is updated as a Variable is.

  Selection& operator=(const Selection&) & = default;
  Selection& operator=(const Variable& other) &;
  // NOLINTEND(misc-unconventional-assign-operator)
  const Variable& copy_(const Variable& source) const& { return unsealed().copy_(source); }
  const Variable& fill_(Scalar value) const& { return unsealed().fill_(value); }
  const Variable& zero_() const& { return unsealed().zero_(); }
  const Variable& operator+=(Operand other) const& { return unsealed() += std::move(other); }
  const Variable& operator-=(Operand other) const& { return unsealed() -= std::move(other); }
  const Variable& operator*=(Operand other) const& { return unsealed() *= std::move(other); }
  const Variable& operator/=(Operand other) const& { return unsealed() /= std::move(other); }

 private:
  /// Itself, free to be written to.
  [[nodiscard]] const Variable& unsealed() const;
  /// Hands the values of an updated copy on to `x`.
  void write_back(const char* operation, const Variable& updated) const;

  std::shared_ptr<const detail::SelectionSource> source_;  ///< null for a view
};

}  // namespace ember
