// Factorisations: a batch of small matrices in one call where a routine for that exists, and others
// one by one.

#include <algorithm>
#include <vector>

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/linalg/solver.hpp"
#include "framework/backend/plans/linalg.hpp"

namespace ember::detail::cuda {
namespace {

/// This bounds the workspaces, which grow with the batch.
constexpr std::int64_t most_matrices_per_call = 8192;
/// The limit of `gesvdjBatched`.
constexpr int most_rows_for_jacobi = 32;

template <class T>
class BatchFactorizer {
 public:
  BatchFactorizer(Queue& queue, const Factorization& plan)
      : queue_(queue),
        plan_(plan),
        a_(plan.factors),
        batch_(extent_of(a_, 0)),
        m_(extent_of(a_, 1)),
        n_(extent_of(a_, 2)),
        job_(plan.vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR) {}

  void run() const {
    copy_into(plan_.input, a_);
    fill(plan_.status, 0);  // not every routine writes it on success
    switch (plan_.kind) {
      case Factorization::Kind::cholesky: return cholesky();
      case Factorization::Kind::lu: return lu();
      case Factorization::Kind::qr: return qr();
      case Factorization::Kind::eigh: return eigh();
      case Factorization::Kind::svd: return svd();
    }
  }

 private:
  static constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;

  [[nodiscard]] T* matrix(int i) const { return item_of<T>(a_, i); }
  [[nodiscard]] int* status(int i) const { return item_of<int>(plan_.status, i); }
  [[nodiscard]] Tensor scratch(int length) const {
    return Tensor::empty({std::max(length, 1)}, a_.dtype(), a_.device());
  }

  void cholesky() const {
    const LockedHandle<Cusolver> solver(queue_);
    if (suits_batched_routine(a_)) {
      EMBER_SOLVER(potrfBatched, solver->handle, lower, n_, addresses_of(a_).data<T*>(), n_,
                   status(0), batch_);
      return;
    }
    int length = 0;
    EMBER_SOLVER(potrf_bufferSize, solver->handle, lower, n_, matrix(0), n_, &length);
    const Tensor work = scratch(length);
    for (int i = 0; i < batch_; ++i) {
      EMBER_SOLVER(potrf, solver->handle, lower, n_, matrix(i), n_, work.data<T>(), length,
                   status(i));
    }
  }

  void lu() const {
    if (suits_batched_routine(a_)) {
      return with_cublas(queue_, [&](cublasHandle_t handle) {
        EMBER_BLAS(getrfBatched, handle, n_, addresses_of(a_).data<T* const>(), n_,
                   plan_.pivots.data<int>(), status(0), batch_);
      });
    }
    const LockedHandle<Cusolver> solver(queue_);
    int length = 0;
    EMBER_SOLVER(getrf_bufferSize, solver->handle, n_, n_, matrix(0), n_, &length);
    const Tensor work = scratch(length);
    for (int i = 0; i < batch_; ++i) {
      EMBER_SOLVER(getrf, solver->handle, n_, n_, matrix(i), n_, work.data<T>(),
                   item_of<int>(plan_.pivots, i), status(i));
    }
  }

  void qr() const {
    const int k = std::min(m_, n_);
    const Tensor tau = Tensor::empty({batch_, k}, a_.dtype(), a_.device());
    const LockedHandle<Cusolver> solver(queue_);
    int length = 0;
    EMBER_SOLVER(geqrf_bufferSize, solver->handle, m_, n_, matrix(0), m_, &length);
    Tensor work = scratch(length);
    for (int i = 0; i < batch_; ++i) {
      EMBER_SOLVER(geqrf, solver->handle, m_, n_, matrix(i), m_, item_of<T>(tau, i), work.data<T>(),
                   length, status(i));
    }
    if (!plan_.vectors) return;

    const Tensor& q = plan_.left;
    const int columns = extent_of(q, 2);
    if (columns > k) fill(q, 0);
    copy_into(a_.narrow(2, 0, k), q.narrow(2, 0, k));
    EMBER_SOLVER(orgqr_bufferSize, solver->handle, m_, columns, k, q.data<T>(), m_, tau.data<T>(),
                 &length);
    work = scratch(length);
    for (int i = 0; i < batch_; ++i) {
      EMBER_SOLVER(orgqr, solver->handle, m_, columns, k, item_of<T>(q, i), m_, item_of<T>(tau, i),
                   work.data<T>(), length, status(i));
    }
  }

  void eigh() const {
    const cudaDataType type = data_type(a_.dtype());
    T* const values = plan_.values.data<T>();
    const LockedHandle<Cusolver> solver(queue_);
    std::size_t device_bytes = 0;
    std::size_t host_bytes = 0;
    EMBER_CUSOLVER(cusolverDnXsyevBatched_bufferSize, solver->handle, solver->parameters, job_,
                   lower, n_, type, matrix(0), n_, type, values, type, &device_bytes, &host_bytes,
                   batch_);
    std::vector<std::byte> on_host(host_bytes);
    EMBER_CUSOLVER(cusolverDnXsyevBatched, solver->handle, solver->parameters, job_, lower, n_,
                   type, matrix(0), n_, type, values, type,
                   workspace(device_bytes, a_.device()).bytes(), device_bytes, on_host.data(),
                   host_bytes, status(0), batch_);
    if (host_bytes > 0) queue_.wait();  // queued copies may still read it
  }

  void svd() const {
    if (batch_ > 1 && m_ <= most_rows_for_jacobi) {
      if (svd_by_jacobi()) return;
      copy_into(plan_.input, a_);
      fill(plan_.status, 0);
    }
    const signed char job = !plan_.vectors ? 'N' : plan_.left.size(2) == m_ ? 'A' : 'S';
    const LockedHandle<Cusolver> solver(queue_);
    int length = 0;
    EMBER_SOLVER(gesvd_bufferSize, solver->handle, m_, n_, &length);
    const Tensor work = scratch(length);
    const Tensor unconverged = scratch(n_);
    for (int i = 0; i < batch_; ++i) {
      EMBER_SOLVER(gesvd, solver->handle, job, job, m_, n_, matrix(i), m_,
                   item_of<T>(plan_.values, i), item_of<T>(plan_.left, i), m_,
                   item_of<T>(plan_.right, i), n_, work.data<T>(), length, unconverged.data<T>(),
                   status(i));
    }
  }

  /// Whether it converged for all. It takes room for square factors, even where it gives none.
  [[nodiscard]] bool svd_by_jacobi() const {
    const Tensor u = empty_column_major(batch_, m_, m_, a_);
    const Tensor v = empty_column_major(batch_, n_, n_, a_);
    T* const values = plan_.values.data<T>();
    const LockedHandle<Cusolver> solver(queue_);
    int length = 0;
    EMBER_SOLVER(gesvdjBatched_bufferSize, solver->handle, job_, m_, n_, matrix(0), m_, values,
                 u.data<T>(), m_, v.data<T>(), n_, &length, solver->jacobi_parameters, batch_);
    const Tensor work = scratch(length);
    EMBER_SOLVER(gesvdjBatched, solver->handle, job_, m_, n_, matrix(0), m_, values, u.data<T>(),
                 m_, v.data<T>(), n_, work.data<T>(), length, status(0), solver->jacobi_parameters,
                 batch_);
    if (plan_.vectors) {
      copy_into(u.narrow(2, 0, plan_.left.size(2)), plan_.left);
      copy_into(v.transpose(1, 2), plan_.right);
    }
    const Tensor statuses = on_device(plan_.status, Device::cpu());
    return std::count(statuses.data<const int>(), statuses.data<const int>() + batch_, 0) == batch_;
  }

  Queue& queue_;
  const Factorization& plan_;
  const Tensor& a_;
  int batch_;
  int m_;
  int n_;
  cusolverEigMode_t job_;
};

}  // namespace

void CudaBackend::factorize(const Factorization& plan) {
  refuse_graph_of_solver(queue_);
  for_parts_of_batch(plan.factors, most_matrices_per_call, [&](const auto& part) {
    Factorization some = plan;
    for (Tensor* tensor : {&some.input, &some.factors, &some.left, &some.right, &some.values,
                           &some.pivots, &some.status})
      *tensor = part(*tensor);
    some.factors.dtype() == DType::float32 ? BatchFactorizer<float>(queue_, some).run()
                                           : BatchFactorizer<double>(queue_, some).run();
  });
}

}  // namespace ember::detail::cuda
