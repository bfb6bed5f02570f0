#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace ember {

/// The most dimensions that a tensor can have.
inline constexpr int max_rank = 12;

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

[[noreturn]] void refuse_rank(std::size_t rank);
[[noreturn]] void refuse_position(std::int64_t position, int size);

/// Up to `max_rank` integers, held inline. It has no `initializer_list` constructor, with which
/// g++ 12 would read `sum(x, {.keepdim = true})` as `sum(x, 1)`.
class IntList {
 public:
  constexpr IntList() = default;
  template <Integer... Ints>
  constexpr IntList(Ints... values)
      : size_(sizeof...(Ints)), values_{static_cast<std::int64_t>(values)...} {
    static_assert(sizeof...(Ints) <= max_rank, "more dimensions than max_rank");
  }
  IntList(std::span<const std::int64_t> values) {
    if (values.size() > max_rank) refuse_rank(values.size());
    for (const std::int64_t value : values) values_[size_++] = value;
  }
  IntList(const std::vector<std::int64_t>& values) : IntList(std::span(values)) {}

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return values_; }
  [[nodiscard]] const std::int64_t* end() const { return values_ + size_; }
  [[nodiscard]] std::int64_t* begin() { return values_; }
  [[nodiscard]] std::int64_t* end() { return values_ + size_; }

  /// A negative position counts from the end.
  [[nodiscard]] std::int64_t operator[](std::int64_t position) const {
    return values_[checked(position)];
  }
  [[nodiscard]] std::int64_t& operator[](std::int64_t position) {
    return values_[checked(position)];
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) refuse_rank(max_rank + 1);
    values_[size_++] = value;
  }
  void insert(int position, std::int64_t value);
  void erase(int position);

 protected:
  [[nodiscard]] bool equals(const IntList& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] std::int64_t checked(std::int64_t position) const {
    if (position < -size_ || position >= size_) refuse_position(position, size_);
    return position < 0 ? position + size_ : position;
  }

  int size_ = 0;
  std::int64_t values_[max_rank] = {};
};

/// Such as "[2, 3]".
[[nodiscard]] std::string to_string(const IntList& list);
std::ostream& operator<<(std::ostream& stream, const IntList& list);

}  // namespace detail

/// The extent of each dimension: `Shape{2, 3}`.
struct Shape : detail::IntList {
  using IntList::IntList;

  /// The number of elements. Throws if an extent is negative or the product overflows.
  [[nodiscard]] std::int64_t numel() const;
  /// The extents from `first` up to `last`.
  [[nodiscard]] Shape slice(int first, int last) const;

  friend bool operator==(const Shape& a, const Shape& b) { return a.equals(b); }
};

/// Which dimensions: `1`, `-1` or `{0, 2}`.
struct Dims : detail::IntList {
  using IntList::IntList;
  friend bool operator==(const Dims& a, const Dims& b) { return a.equals(b); }
};

/// The distance in elements between neighbours along each dimension. Never negative.
struct Strides : detail::IntList {
  using IntList::IntList;
  friend bool operator==(const Strides& a, const Strides& b) { return a.equals(b); }
};

namespace detail {

/// A set of a tensor's dimensions.
class DimSet {
 public:
  DimSet() = default;
  /// Refuses dimensions that are out of range or repeated.
  DimSet(const char* operation, const Dims& dims, const Shape& shape);

  [[nodiscard]] static DimSet all(int rank) { return DimSet((1U << rank) - 1); }
  [[nodiscard]] static DimSet only(int dim) { return DimSet(1U << dim); }

  [[nodiscard]] bool contains(int dim) const { return ((bits_ >> dim) & 1U) != 0; }
  [[nodiscard]] bool empty() const { return bits_ == 0; }
  void insert(int dim) { bits_ |= 1U << dim; }

  /// `shape` with these dimensions set to 1, or without them.
  [[nodiscard]] Shape reduce(const Shape& shape, bool keepdim) const;

 private:
  explicit DimSet(std::uint32_t bits) : bits_(bits) {}
  std::uint32_t bits_ = 0;
};

/// `dim` counted from the front. A 0-d shape takes 0 and -1. `extra` widens the range, for
/// operations that insert a dimension.
[[nodiscard]] int wrap_dim(const char* operation, std::int64_t dim, const Shape& shape,
                           int extra = 0);

/// The shape that both broadcast to.
[[nodiscard]] Shape broadcast_shapes(const char* operation, const Shape& a, const Shape& b);
[[nodiscard]] bool broadcasts_to(const Shape& from, const Shape& to);

/// The extents of `a`, then those of `b`.
[[nodiscard]] Shape join(Shape a, const Shape& b);

[[nodiscard]] constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a / b + (a % b > 0 ? 1 : 0);
}

}  // namespace detail
}  // namespace ember
