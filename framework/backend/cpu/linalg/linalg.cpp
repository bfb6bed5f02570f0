// Batches of factorisations and linear systems. The threads share out matrices and right-hand
// sides. OpenBLAS's own threads stay idle, since its results depend on their number.

#include "framework/backend/plans/linalg.hpp"

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/linalg/lapack.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// Each task packs the whole matrix, which this many right-hand sides make up for.
constexpr std::int64_t columns_per_solve = 256;

/// Calls `body(begin, end)` for chunks of items that each take about `cost` multiply-adds.
void share_lapack_calls(std::int64_t count, std::int64_t cost,
                        FunctionRef<void(std::int64_t, std::int64_t)> body) {
  constexpr std::int64_t cost_of_a_call = 2048;
  parallel_for(
      count, ceil_div(min_parallel_cost, cost + cost_of_a_call),
      [&](std::int64_t begin, std::int64_t end) { run_lapack([&] { body(begin, end); }); });
}

/// Where an item of a batch starts. Null for an undefined tensor.
template <class T>
T* batch_item(const Tensor& tensor, std::int64_t item) {
  return tensor.defined() ? tensor.data<T>() + item * tensor.stride(0) : nullptr;
}

/// Factorises matrices one after another, in the same scratch memory.
template <class T>
class Factorizer {
 public:
  explicit Factorizer(const Factorization& plan)
      : plan_(plan),
        m_(static_cast<int>(plan.factors.size(1))),
        n_(static_cast<int>(plan.factors.size(2))),
        columns_(plan.left.defined() ? static_cast<int>(plan.left.size(2)) : 0),
        tau_(plan.kind == Kind::qr ? std::min(m_, n_) : 0) {}

  /// Returns the item's status.
  int operator()(std::int64_t item) {
    T* const a = batch_item<T>(plan_.factors, item);
    T* const left = batch_item<T>(plan_.left, item);
    T* const values = batch_item<T>(plan_.values, item);
    switch (plan_.kind) {
      case Kind::cholesky: return lapack::potrf(n_, a);
      case Kind::lu: return lapack::getrf(n_, a, batch_item<int>(plan_.pivots, item));
      case Kind::qr: qr(a, left); return 0;
      case Kind::eigh: return lapack::syevd(plan_.vectors, n_, a, values, workspace_);
      default:
        return lapack::gesdd(m_, n_, columns_, a, values, left, batch_item<T>(plan_.right, item),
                             workspace_);
    }
  }

 private:
  using Kind = Factorization::Kind;

  void qr(T* a, T* q) {
    lapack::geqrf(m_, n_, a, tau_.data(), workspace_);
    if (q == nullptr) return;
    const int reflectors = std::min(m_, n_);
    std::copy_n(a, m_ * reflectors, q);
    lapack::orgqr(m_, columns_, reflectors, q, tau_.data(), workspace_for_q_);
  }

  const Factorization& plan_;
  int m_;
  int n_;
  int columns_;
  Scratch<T> tau_;
  lapack::Workspace<T> workspace_;
  lapack::Workspace<T> workspace_for_q_;
};

template <class T>
void factorize_batch(const Factorization& plan) {
  const Shape& shape = plan.factors.shape();
  share_lapack_calls(shape[0], shape[1] * shape[2] * std::min(shape[1], shape[2]),
                     [&](std::int64_t begin, std::int64_t end) {
                       Factorizer<T> factorizer(plan);
                       for (std::int64_t item = begin; item < end; ++item)
                         plan.status.data<int>()[item] = factorizer(item);
                     });
}

template <class T>
void solve_batch(const LinearSystem& system) {
  const Shape& shape = system.solutions.shape();
  const auto n = static_cast<int>(shape[1]);
  const std::int64_t width = std::min(shape[2], columns_per_solve);
  const std::int64_t blocks = ceil_div(shape[2], width);
  share_lapack_calls(shape[0] * blocks, width * n * n, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t item = task / blocks;
      const std::int64_t first = task % blocks * width;
      const auto columns = static_cast<int>(std::min(width, shape[2] - first));
      const T* const a = batch_item<const T>(system.matrices, item);
      T* const b = batch_item<T>(system.solutions, item) + first * n;
      if (system.kind == LinearSystem::Kind::lu) {
        lapack::getrs(system.transposed, n, columns, a, batch_item<const int>(system.pivots, item),
                      b);
      } else {
        lapack::trsm(system.kind == LinearSystem::Kind::upper, system.transposed,
                     system.unit_diagonal, n, columns, a, b);
      }
    }
  });
}

}  // namespace

void CpuBackend::factorize(const Factorization& plan) {
  copy(plan.input, plan.factors);
  plan.factors.dtype() == DType::float32 ? factorize_batch<float>(plan)
                                         : factorize_batch<double>(plan);
}

void CpuBackend::solve(const LinearSystem& system) {
  copy(system.right_sides, system.solutions);
  system.solutions.dtype() == DType::float32 ? solve_batch<float>(system)
                                             : solve_batch<double>(system);
}

}  // namespace ember::detail::cpu
