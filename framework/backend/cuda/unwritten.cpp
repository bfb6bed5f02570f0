// The kernels that are not written yet.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {

// clang-format off
void CudaBackend::cumsum(const Tensor&, bool, const Tensor&) { fail("cumsum: there is no CUDA kernel yet"); }

void CudaBackend::sort(const Tensor&, bool, const Tensor&, const Tensor&) { fail("sort: there is no CUDA kernel yet"); }

void CudaBackend::search_sorted(const Tensor&, const Tensor&, const Tensor&) { fail("search_sorted: there is no CUDA kernel yet"); }

void CudaBackend::matmul(const Tensor&, const Tensor&, const Tensor&, const Tensor&) { fail("matmul: there is no CUDA kernel yet"); }

void CudaBackend::convolve(const Convolution&, Convolution::Unknown, const ConvolutionTensors&) { fail("convolve: there is no CUDA kernel yet"); }

void CudaBackend::pool(const Pooling&, const Tensor&, const Tensor&, const Tensor&) { fail("pool: there is no CUDA kernel yet"); }

void CudaBackend::pool_backward(const Pooling&, const Tensor&, const Tensor&, const Tensor&) { fail("pool_backward: there is no CUDA kernel yet"); }

std::optional<BadIndex> CudaBackend::find_bad_index(const Tensor&, const IndexRule&) { fail("find_bad_index: there is no CUDA kernel yet"); }

Groups CudaBackend::group(const Tensor&, const Shape&, std::int64_t) { fail("group: there is no CUDA kernel yet"); }

void CudaBackend::gather_reduce(const GatherReduce&, const Tensor&, const Tensor&) { fail("gather_reduce: there is no CUDA kernel yet"); }

void CudaBackend::segment_ids(const Tensor&, const Tensor&) { fail("segment_ids: there is no CUDA kernel yet"); }

void CudaBackend::add_rows(const Tensor&, const Tensor&, const Tensor&) { fail("add_rows: there is no CUDA kernel yet"); }

void CudaBackend::put_rows(const Tensor&, const Tensor&, const Tensor&) { fail("put_rows: there is no CUDA kernel yet"); }

void CudaBackend::gather_dot(const Tensor&, const Tensor&, const Tensor&, const Tensor&, const Tensor&) { fail("gather_dot: there is no CUDA kernel yet"); }

void CudaBackend::count_below(const Tensor&, const Tensor&, const Tensor&) { fail("count_below: there is no CUDA kernel yet"); }

void CudaBackend::gather(const Tensor&, int, const Tensor&, const Tensor&) { fail("gather: there is no CUDA kernel yet"); }

void CudaBackend::scatter(Scatter, const Tensor&, int, const Tensor&, const Tensor&) { fail("scatter: there is no CUDA kernel yet"); }

Tensor CudaBackend::find_true(const Tensor&) { fail("find_true: there is no CUDA kernel yet"); }

// clang-format on

}  // namespace ember::detail::cuda
