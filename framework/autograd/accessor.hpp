#pragma once

#include <cstdint>
#include <type_traits>

#include "framework/autograd/span.hpp"

namespace ember {
namespace detail {

/// Returns the tensor, unless it has another rank, or is to be written and overlaps itself.
[[nodiscard]] Storage& accessible_storage(const Tensor& tensor, int rank, bool writes);

/// What `accessor[i]` gives while dimensions remain. It must not outlive the Accessor.
template <class T, int N>
struct Subscripted {
  T* data;
  const std::int64_t* strides;

  [[nodiscard]] decltype(auto) operator[](std::int64_t index) const {
    if constexpr (N == 1) {
      return data[index * *strides];
    } else {
      return Subscripted<T, N - 1>{data + index * *strides, strides + 1};
    }
  }
};

}  // namespace detail

/// The elements of a Variable with `N` dimensions and any strides, for loops of your own:
/// `a[i][j]`. It keeps them alive. Indices are not checked. `T` is const for reading.
template <class T, int N>
class Accessor {
  static_assert(N >= 1 && N <= max_rank, "an accessor has from 1 to max_rank dimensions");

 public:
  explicit Accessor(const detail::Tensor& tensor)
      : guard_(detail::accessible_storage(tensor, N, writes), writes), data_(tensor.data<T>()) {
    for (int dim = 0; dim < N; ++dim) {
      sizes_[dim] = tensor.size(dim);
      strides_[dim] = tensor.stride(dim);
    }
  }

  [[nodiscard]] T* data() const { return data_; }
  /// A negative dimension counts from the end.
  [[nodiscard]] std::int64_t size(int dim) const { return sizes_[dim < 0 ? dim + N : dim]; }
  [[nodiscard]] std::int64_t stride(int dim) const { return strides_[dim < 0 ? dim + N : dim]; }
  [[nodiscard]] decltype(auto) operator[](std::int64_t index) const {
    return detail::Subscripted<T, N>{data_, strides_}[index];
  }

 private:
  static constexpr bool writes = !std::is_const_v<T>;

  detail::AccessGuard guard_;
  T* data_;
  std::int64_t sizes_[N];
  std::int64_t strides_[N];
};

}  // namespace ember
