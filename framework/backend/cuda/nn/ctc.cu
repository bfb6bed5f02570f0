// CTC. A block takes a sequence, frame by frame, with its threads along the states.

#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/formulas/ctc.hpp"

namespace ember::detail::cuda {
namespace {

template <class T>
__global__ void ctc_forward_kernel(CtcBatch<T> batch) {
  for (std::int64_t i = blockIdx.x; i < batch.size; i += gridDim.x) {
    const CtcLattice<T> lattice(batch, i);
    for (std::int64_t t = 0; t < lattice.frames(); ++t) {
      for (std::int64_t s = threadIdx.x; s < lattice.states(); s += blockDim.x)
        lattice.find_alpha(t, s);
      __syncthreads();
    }
    if (threadIdx.x == 0) lattice.find_loss();
  }
}

template <class T>
__global__ void ctc_backward_kernel(CtcBatch<T> batch) {
  for (std::int64_t i = blockIdx.x; i < batch.size; i += gridDim.x) {
    const CtcLattice<T> lattice(batch, i);
    for (std::int64_t t = lattice.frames() - 1; t >= 0; --t) {
      for (std::int64_t s = threadIdx.x; s < lattice.states(); s += blockDim.x)
        lattice.find_beta(t, s);
      __syncthreads();
    }
    // A frame has one writer, since a class may be in many states.
    for (std::int64_t t = threadIdx.x; t < lattice.frames(); t += blockDim.x)
      lattice.find_gradient(t);
  }
}

template <class T>
void ctc_of(Queue& queue, const Ctc& plan) {
  const bool is_backward = plan.gradient.defined();
  const Tensor room = is_backward ? plan.log_alpha.empty_like(dtype_of<T>) : Tensor();
  const CtcBatch<T> batch(plan, room);
  // Enough threads for the states of an average target, and for backward's frames.
  const std::int64_t states = 2 * ceil_div(plan.labels.numel(), batch.size) + 1;
  const Grid grid{block_count(batch.size),
                  grid_for(is_backward ? std::max(states, batch.frames) : states).threads};
  launch(queue, is_backward ? ctc_backward_kernel<T> : ctc_forward_kernel<T>, grid, batch);
}

}  // namespace

void CudaBackend::ctc(const Ctc& plan) {
  if (plan.losses.numel() == 0) return;
  if (plan.log_probs.dtype() == DType::float64) return ctc_of<double>(queue_, plan);
  ctc_of<float>(queue_, plan);
}

}  // namespace ember::detail::cuda
