#include "framework/backend/common/convolution_results.hpp"
#include "framework/backend/cuda/conv/direct.hpp"
#include "framework/backend/cuda/cuda.hpp"
#include "framework/backend/cuda/runtime/cudnn.hpp"
#include "framework/backend/cuda/runtime/vendor.hpp"

namespace ember::detail::cuda {

void CudaBackend::convolve(const Convolution& plan, Convolution::Unknown unknown,
                           const ConvolutionTensors& tensors) {
  using enum Convolution::Unknown;
  if (solve_if_empty(unknown, tensors)) return;
  const auto sought = unknown == output  ? &ConvolutionTensors::output
                      : unknown == input ? &ConvolutionTensors::input
                                         : &ConvolutionTensors::weight;
  ConvolutionTensors ready = tensors;
  for (Tensor* tensor : {&ready.input, &ready.weight, &ready.output}) {
    if (is_aligned_contiguous(*tensor)) continue;
    *tensor = tensor == &(ready.*sought) ? tensor->empty_like(tensor->dtype()) : copied(*tensor);
  }
  if (!cudnn_convolve(queue_, plan, unknown, ready)) {
    note_fallback("convolution", tensors.input, tensors.weight);
    convolve_directly(queue_, plan, unknown, ready);
  }
  const Tensor& result = ready.*sought;
  if (ready.bias.defined()) map_into(result, Map::add, {result, by_channel(ready.bias, result)});
  deliver(result, tensors.*sought);
}

}  // namespace ember::detail::cuda
