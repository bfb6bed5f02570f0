#include <array>
#include <optional>

#include "framework/backend/cuda/runtime/cudnn_descriptors.hpp"

namespace ember::detail::cuda {
namespace {

using Unknown = Convolution::Unknown;

constexpr std::size_t largest_workspace = std::size_t{1} << 30;
constexpr std::size_t max_cached_algorithms = 4096;

struct Descriptors {
  Descriptors(const Convolution& plan, DType dtype)
      : input(describe_tensor(plan.input_shape(), dtype)),
        output(describe_tensor(plan.output_shape(), dtype)),
        weight(create(EMBER_IMPORTED(cudnn, cudnnCreateFilterDescriptor),
                      EMBER_IMPORTED(cudnn, cudnnDestroyFilterDescriptor))),
        windows(create(EMBER_IMPORTED(cudnn, cudnnCreateConvolutionDescriptor),
                       EMBER_IMPORTED(cudnn, cudnnDestroyConvolutionDescriptor))) {
    const auto each = [&](std::int64_t WindowAxis::* number) {
      return as_ints(numbers_of(cudnn_axes(plan.axes), number));
    };
    EMBER_CUDNN(cudnnSetFilterNdDescriptor, weight.get(), cudnn_type(dtype), CUDNN_TENSOR_NCHW,
                plan.rank + 2, as_ints(plan.weight_shape()).data());
    EMBER_CUDNN(cudnnSetConvolutionNdDescriptor, windows.get(), plan.rank,
                each(&WindowAxis::padding).data(), each(&WindowAxis::stride).data(),
                each(&WindowAxis::dilation).data(), CUDNN_CROSS_CORRELATION,
                cudnn_type(widened(dtype)));
    EMBER_CUDNN(cudnnSetConvolutionGroupCount, windows.get(), static_cast<int>(plan.groups));
  }

  void set_math(cudnnMathType_t math) const {
    EMBER_CUDNN(cudnnSetConvolutionMathType, windows.get(), math);
  }

  CudnnOwned<cudnnTensorDescriptor_t> input;
  CudnnOwned<cudnnTensorDescriptor_t> output;
  CudnnOwned<cudnnFilterDescriptor_t> weight;
  CudnnOwned<cudnnConvolutionDescriptor_t> windows;
};

/// Forward, backward-data or backward-filter. Its functions all take two known tensors and then the
/// unknown one.
template <class First, class Second, class Result, class Candidate, class Algorithm>
struct Direction {
  cudnnStatus_t (*candidates)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result,
                              int, int*, Candidate*);
  cudnnStatus_t (*workspace_size)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t,
                                  Result, Algorithm, std::size_t*);
  cudnnStatus_t (*run)(cudnnHandle_t, const void*, First, const void*, Second, const void*,
                       cudnnConvolutionDescriptor_t, Algorithm, void*, std::size_t, const void*,
                       Result, void*);
};

template <class First, class Second, class Result, class Candidate, class Algorithm, class Run>
Direction(cudnnStatus_t (*)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result, int,
                            int*, Candidate*),
          cudnnStatus_t (*)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result,
                            Algorithm, std::size_t*),
          Run) -> Direction<First, Second, Result, Candidate, Algorithm>;

// Winograd's algorithm and the FFT let inputs under a masked tap disturb a result, which breaks a
// causal convolution. Looking for such taps would make the host wait.

bool mixes_taps(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED;
}

bool mixes_taps(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 &&
         algorithm != CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

bool mixes_taps(cudnnConvolutionBwdFilterAlgo_t /*algorithm*/) { return false; }

struct AlgorithmChoice {
  int algorithm;
  cudnnMathType_t math;
  std::size_t workspace;
};

/// A device's chosen algorithms, keyed by every parameter that affects the choice.
struct AlgorithmCache {
  explicit AlgorithmCache(const Queue& /*queue*/) {}
  void set_stream(cudaStream_t /*stream*/) const {}

  std::map<std::vector<std::int64_t>, std::optional<AlgorithmChoice>> known;
};

class Convolver {
 public:
  Convolver(Queue& queue, const CudnnConvolution& call, const ConvolutionTensors& tensors)
      : call_(call),
        tensors_(tensors),
        dtype_(tensors.input.dtype()),
        descriptors_(call.plan, dtype_),
        cudnn_(queue),
        cache_(queue) {}

  [[nodiscard]] bool run() const {
    const std::pair input(descriptors_.input.get(), tensors_.input.bytes());
    const std::pair weight(descriptors_.weight.get(), tensors_.weight.bytes());
    const std::pair output(descriptors_.output.get(), tensors_.output.bytes());
    switch (call_.unknown) {
      case Unknown::output:
        return run(Direction{EMBER_IMPORTED(cudnn, cudnnGetConvolutionForwardAlgorithm_v7),
                             EMBER_IMPORTED(cudnn, cudnnGetConvolutionForwardWorkspaceSize),
                             EMBER_IMPORTED(cudnn, cudnnConvolutionForward)},
                   input, weight, output);
      case Unknown::input:
        return run(Direction{EMBER_IMPORTED(cudnn, cudnnGetConvolutionBackwardDataAlgorithm_v7),
                             EMBER_IMPORTED(cudnn, cudnnGetConvolutionBackwardDataWorkspaceSize),
                             EMBER_IMPORTED(cudnn, cudnnConvolutionBackwardData)},
                   weight, output, input);
      case Unknown::weight:
        return run(Direction{EMBER_IMPORTED(cudnn, cudnnGetConvolutionBackwardFilterAlgorithm_v7),
                             EMBER_IMPORTED(cudnn, cudnnGetConvolutionBackwardFilterWorkspaceSize),
                             EMBER_IMPORTED(cudnn, cudnnConvolutionBackwardFilter)},
                   input, output, weight);
    }
    return false;
  }

 private:
  template <class Descriptor>
  using Operand = std::pair<Descriptor, std::byte*>;

  template <class First, class Second, class Result, class Candidate, class Algorithm>
  [[nodiscard]] bool run(const Direction<First, Second, Result, Candidate, Algorithm>& direction,
                         Operand<First> first, Operand<Second> second,
                         Operand<Result> result) const {
    auto& known = cache_->known;
    const std::vector<std::int64_t> problem = key();
    auto found = known.find(problem);
    if (found == known.end()) {
      if (known.size() == max_cached_algorithms) known.clear();
      found =
          known.emplace(problem, choose(direction, first.first, second.first, result.first)).first;
    }
    const std::optional<AlgorithmChoice>& known_choice = found->second;
    if (!known_choice) return false;
    const AlgorithmChoice& choice = *known_choice;
    descriptors_.set_math(choice.math);
    check(direction.run(cudnn_->handle, ScalingFactor(1, dtype_).get(), first.first, first.second,
                        second.first, second.second, descriptors_.windows.get(),
                        static_cast<Algorithm>(choice.algorithm),
                        workspace(choice.workspace, tensors_.input.device()).bytes(),
                        choice.workspace, ScalingFactor(call_.adds ? 1 : 0, dtype_).get(),
                        result.first, result.second),
          "a convolution");
    return true;
  }

  /// The first deterministic algorithm among cuDNN's heuristics, at the precision that was asked
  /// for. Autotuning would let the choice differ from run to run.
  template <class First, class Second, class Result, class Candidate, class Algorithm>
  [[nodiscard]] std::optional<AlgorithmChoice> choose(
      const Direction<First, Second, Result, Candidate, Algorithm>& direction, First first,
      Second second, Result result) const {
    // cuDNN's default math rounds float32 to TF32.
    const bool is_strict = dtype_ == DType::float32 && !call_.tf32;
    descriptors_.set_math(is_strict              ? CUDNN_FMA_MATH
                          : size_of(dtype_) == 2 ? CUDNN_TENSOR_OP_MATH
                                                 : CUDNN_DEFAULT_MATH);
    std::array<Candidate, 32> ranking = {};
    int count = 0;
    check(direction.candidates(cudnn_->handle, first, second, descriptors_.windows.get(), result,
                               static_cast<int>(ranking.size()), &count, ranking.data()),
          "ranking a convolution's algorithms");
    for (const Candidate& candidate : std::span(ranking).first(count)) {
      if (candidate.status != CUDNN_STATUS_SUCCESS ||
          candidate.determinism != CUDNN_DETERMINISTIC || mixes_taps(candidate.algo) ||
          candidate.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) {
        continue;
      }
      AlgorithmChoice choice{candidate.algo, is_strict ? CUDNN_FMA_MATH : candidate.mathType, 0};
      descriptors_.set_math(choice.math);
      const cudnnStatus_t status =
          direction.workspace_size(cudnn_->handle, first, second, descriptors_.windows.get(),
                                   result, candidate.algo, &choice.workspace);
      if (status == CUDNN_STATUS_SUCCESS && choice.workspace <= workspace_limit()) return choice;
    }
    return std::nullopt;
  }

  /// Large tensors may need a workspace in proportion.
  [[nodiscard]] std::size_t workspace_limit() const {
    const std::int64_t elements = tensors_.input.numel() + tensors_.output.numel();
    return std::max(largest_workspace, static_cast<std::size_t>(2 * elements * size_of(dtype_)));
  }

  [[nodiscard]] std::vector<std::int64_t> key() const {
    const Convolution& plan = call_.plan;
    std::vector<std::int64_t> numbers{static_cast<std::int64_t>(call_.unknown),
                                      static_cast<std::int64_t>(dtype_),
                                      call_.tf32 ? 1 : 0,
                                      plan.batch,
                                      plan.groups,
                                      plan.channels,
                                      plan.filters};
    for (const WindowAxis& axis : plan.axes) {
      for (const auto number : {axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation})
        numbers.push_back(number);
    }
    return numbers;
  }

  const CudnnConvolution& call_;
  const ConvolutionTensors& tensors_;
  DType dtype_;
  Descriptors descriptors_;
  LockedHandle<Cudnn> cudnn_;
  LockedHandle<AlgorithmCache> cache_;
};

}  // namespace

bool cudnn_convolve(Queue& queue, const CudnnConvolution& call, const ConvolutionTensors& tensors) {
  CudnnConvolution lifted = call;
  lifted.plan.rank = static_cast<int>(cudnn_axes(call.plan.axes).size());
  return Convolver(queue, lifted, tensors).run();
}

}  // namespace ember::detail::cuda
