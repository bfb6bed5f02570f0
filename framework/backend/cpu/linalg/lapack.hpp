#pragma once

// LAPACK's routines for floats and doubles, for calls inside `run_lapack`. Matrices are
// column-major without gaps. Those that can fail return LAPACK's `info`.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include "framework/backend/cpu/gemm/blas.hpp"
#include "framework/core/memory/allocator.hpp"

namespace ember::detail::lapack {

/// A routine that is written in Fortran, or has its conventions.
template <class T>
class Routine {
 public:
  /// The name lacks the letter for the type.
  explicit Routine(const std::string& name)
      : address_(cpu::find_lapack_routine(((std::same_as<T, float> ? 's' : 'd') + name + '_'))) {}

  /// Every argument goes by reference. The lengths of up to four strings follow, and are all 1.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    using Function = void (*)(decltype(by_reference(arguments))..., std::size_t, std::size_t,
                              std::size_t, std::size_t);
    reinterpret_cast<Function>(address_)(by_reference(arguments)..., 1, 1, 1, 1);
  }

 private:
  template <class Argument>
  static auto by_reference(Argument& argument) {
    if constexpr (std::is_pointer_v<Argument>) {
      return argument;
    } else {
      return &argument;
    }
  }

  void* address_;
};

/// The scratch memory of one routine for one shape, so that a batch asks for its size once.
template <class T>
class Workspace {
 public:
  /// Calls `routine(work, length)`.
  template <class Call>
  void lend(const Call& routine) {
    if (!memory_) {
      T wanted = 0;
      routine(&wanted, -1);
      // A float may have rounded it down.
      const double enough = std::nextafter(wanted, std::numeric_limits<T>::max());
      length_ = static_cast<int>(std::clamp<double>(enough, 1, std::numeric_limits<int>::max()));
      memory_.emplace(length_);
    }
    routine(memory_->data(), length_);
  }

  [[nodiscard]] int* integers(int count) {
    if (!integers_) integers_.emplace(count);
    return integers_->data();
  }

 private:
  int length_ = 0;
  std::optional<Scratch<T>> memory_;
  std::optional<Scratch<int>> integers_;
};

template <class T>
int potrf(int n, T* a) {
  static const Routine<T> routine("potrf");
  int info = 0;
  routine('L', n, a, n, &info);
  return info;
}

template <class T>
int getrf(int n, T* a, int* pivots) {
  static const Routine<T> routine("getrf");
  int info = 0;
  routine(n, n, a, n, pivots, &info);
  return info;
}

template <class T>
void getrs(bool transposed, int n, int columns, const T* a, const int* pivots, T* b) {
  static const Routine<T> routine("getrs");
  int info = 0;
  routine(transposed ? 'T' : 'N', n, columns, a, n, pivots, b, n, &info);
}

template <class T>
void trsm(bool upper, bool transposed, bool unit_diagonal, int n, int columns, const T* a, T* b) {
  static const Routine<T> routine("trsm");
  routine('L', upper ? 'U' : 'L', transposed ? 'T' : 'N', unit_diagonal ? 'U' : 'N', n, columns,
          T{1}, a, n, b, n);
}

template <class T>
void geqrf(int m, int n, T* a, T* tau, Workspace<T>& workspace) {
  static const Routine<T> routine("geqrf");
  int info = 0;
  workspace.lend([&](T* work, int length) { routine(m, n, a, m, tau, work, length, &info); });
}

template <class T>
void orgqr(int m, int n, int reflectors, T* a, const T* tau, Workspace<T>& workspace) {
  static const Routine<T> routine("orgqr");
  int info = 0;
  workspace.lend(
      [&](T* work, int length) { routine(m, n, reflectors, a, m, tau, work, length, &info); });
}

template <class T>
int syevd(bool vectors, int n, T* a, T* values, Workspace<T>& workspace) {
  static const Routine<T> routine("syevd");
  const int count = 5 * n + 3;
  int* const integers = workspace.integers(count);
  int info = 0;
  workspace.lend([&](T* work, int length) {
    routine(vectors ? 'V' : 'N', 'L', n, a, n, values, work, length, integers, count, &info);
  });
  return info;
}

/// For m >= n. `u` has m or n `columns`, or none, and then `vt` is not written either.
template <class T>
int gesdd(int m, int n, int columns, T* a, T* values, T* u, T* vt, Workspace<T>& workspace) {
  static const Routine<T> routine("gesdd");
  const char job = columns == 0 ? 'N' : columns == n ? 'S' : 'A';
  int* const integers = workspace.integers(8 * n);
  int info = 0;
  workspace.lend([&](T* work, int length) {
    routine(job, m, n, a, m, values, u, m, vt, n, work, length, integers, &info);
  });
  return info;
}

}  // namespace ember::detail::lapack
