#include "framework/core/shape.hpp"

#include <algorithm>
#include <ostream>

#include "framework/core/fail.hpp"

namespace ember {

std::int64_t Shape::numel() const {
  // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow.
  std::int64_t product = 1;
  bool has_zero = false;
  for (const std::int64_t extent : *this) {
    if (extent < 0) fail("shape {} has a negative extent", *this);
    if (extent == 0) {
      has_zero = true;
    } else if (__builtin_mul_overflow(product, extent, &product)) {
      fail("shape {} has more elements than a 64-bit integer can count", *this);
    }
  }
  return has_zero ? 0 : product;
}

Shape Shape::slice(int first, int last) const {
  Shape part;
  for (int dim = first; dim < last; ++dim) part.push_back((*this)[dim]);
  return part;
}

namespace detail {

void refuse_rank(std::size_t rank) {
  fail("a tensor has at most {} dimensions, but {} were asked for", max_rank, rank);
}

void refuse_position(std::int64_t position, int size) {
  fail("dimension {} is out of range for {} dimensions", position, size);
}

void IntList::insert(int position, std::int64_t value) {
  push_back(value);
  std::rotate(&(*this)[position], end() - 1, end());
}

void IntList::erase(int position) {
  std::int64_t* gap = &(*this)[position];
  std::copy(gap + 1, end(), gap);
  --size_;
}

std::string to_string(const IntList& list) {
  std::string text = "[";
  for (const std::int64_t value : list) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(value);
  }
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const IntList& list) {
  return stream << to_string(list);
}

DimSet::DimSet(const char* operation, const Dims& dims, const Shape& shape) {
  for (const std::int64_t given : dims) {
    const int dim = wrap_dim(operation, given, shape);
    if (contains(dim)) fail("{}: dimension {} appears more than once in {}", operation, dim, dims);
    insert(dim);
  }
}

Shape DimSet::reduce(const Shape& shape, bool keepdim) const {
  Shape reduced;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (!contains(dim)) {
      reduced.push_back(shape[dim]);
    } else if (keepdim) {
      reduced.push_back(1);
    }
  }
  return reduced;
}

int wrap_dim(const char* operation, std::int64_t dim, const Shape& shape, int extra) {
  const int rank = std::max(shape.size() + extra, 1);
  if (dim < -rank || dim >= rank) {
    fail("{}: dimension {} is out of range for shape {}; expected {} to {}", operation, dim, shape,
         -rank, rank - 1);
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Shape broadcast_shapes(const char* operation, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (int dim = -std::min(a.size(), b.size()); dim < 0; ++dim) {
    if (a[dim] != b[dim] && a[dim] != 1 && b[dim] != 1) {
      fail("{}: shapes {} and {} do not broadcast: {} meets {} in dimension {}", operation, a, b,
           a[dim], b[dim], dim);
    }
    result[dim] = a[dim] == 1 ? b[dim] : a[dim];
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (int dim = -from.size(); dim < 0; ++dim) {
    if (from[dim] != 1 && from[dim] != to[dim]) return false;
  }
  return true;
}

Shape join(Shape a, const Shape& b) {
  for (const std::int64_t extent : b) a.push_back(extent);
  return a;
}

}  // namespace detail
}  // namespace ember
