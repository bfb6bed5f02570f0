// CTC, with a task for each sequence.

#include "framework/backend/formulas/ctc.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

template <class T>
void ctc_forward(const CtcLattice<T>& lattice) {
  for (std::int64_t t = 0; t < lattice.frames(); ++t) {
    for (std::int64_t s = 0; s < lattice.states(); ++s) lattice.find_alpha(t, s);
  }
  lattice.find_loss();
}

template <class T>
void ctc_backward(const CtcLattice<T>& lattice) {
  for (std::int64_t t = lattice.frames() - 1; t >= 0; --t) {
    for (std::int64_t s = 0; s < lattice.states(); ++s) lattice.find_beta(t, s);
    lattice.find_gradient(t);
  }
}

template <class T>
void ctc_of(const Ctc& plan) {
  const bool is_backward = plan.gradient.defined();
  const Tensor room = is_backward ? plan.log_alpha.empty_like(dtype_of<T>) : Tensor();
  const CtcBatch<T> batch(plan, room);
  parallel_for(batch.size, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      (is_backward ? ctc_backward<T> : ctc_forward<T>)({batch, i});
  });
}

}  // namespace

void CpuBackend::ctc(const Ctc& plan) {
  (plan.log_probs.dtype() == DType::float64 ? ctc_of<double> : ctc_of<float>)(plan);
}

}  // namespace ember::detail::cpu
