#include <array>

#include "framework/backend/cuda/cudnn_descriptors.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

using Unknown = Convolution::Unknown;

constexpr std::size_t largest_workspace = std::size_t{1} << 30;
constexpr std::size_t most_remembered = 4096;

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

/// One of the three directions. Its functions all take two known tensors and then the unknown one.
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

struct Choice {
  int algorithm;
  cudnnMathType_t math;
  std::size_t workspace;
};

/// The algorithms that a device has chosen, by every number that bears on the choice.
struct Choices {
  explicit Choices(const Queue& /*queue*/) {}

  std::map<std::vector<std::int64_t>, Choice> known;
};

class Convolver {
 public:
  Convolver(Queue& queue, const CudnnConvolution& call, const ConvolutionTensors& tensors)
      : call_(call),
        tensors_(tensors),
        dtype_(tensors.input.dtype()),
        descriptors_(call.plan, dtype_),
        cudnn_(queue),
        choices_(queue) {}

  void run() const {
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
  }

 private:
  template <class Descriptor>
  using Operand = std::pair<Descriptor, std::byte*>;

  template <class First, class Second, class Result, class Candidate, class Algorithm>
  void run(const Direction<First, Second, Result, Candidate, Algorithm>& direction,
           Operand<First> first, Operand<Second> second, Operand<Result> result) const {
    auto& known = choices_->known;
    const std::vector<std::int64_t> problem = key();
    auto found = known.find(problem);
    if (found == known.end()) {
      if (known.size() == most_remembered) known.clear();
      found =
          known.emplace(problem, choose(direction, first.first, second.first, result.first)).first;
    }
    const Choice& choice = found->second;
    descriptors_.set_math(choice.math);
    check(direction.run(
              cudnn_->handle, Factor(1, dtype_).get(), first.first, first.second, second.first,
              second.second, descriptors_.windows.get(), static_cast<Algorithm>(choice.algorithm),
              workspace(choice.workspace, tensors_.input.device()).bytes(), choice.workspace,
              Factor(call_.adds ? 1 : 0, dtype_).get(), result.first, result.second),
          "a convolution");
  }

  /// The first in cuDNN's ranking that repeats its results, at the precision that was asked for.
  /// Timing them instead would let one run choose otherwise than the next.
  template <class First, class Second, class Result, class Candidate, class Algorithm>
  [[nodiscard]] Choice choose(
      const Direction<First, Second, Result, Candidate, Algorithm>& direction, First first,
      Second second, Result result) const {
    // cuDNN's default math rounds float32 to TF32.
    const bool is_strict = dtype_ == DType::float32 && !call_.tf32;
    descriptors_.set_math(is_strict                  ? CUDNN_FMA_MATH
                          : dtype_ == DType::float16 ? CUDNN_TENSOR_OP_MATH
                                                     : CUDNN_DEFAULT_MATH);
    std::array<Candidate, 32> ranking = {};
    int count = 0;
    check(direction.candidates(cudnn_->handle, first, second, descriptors_.windows.get(), result,
                               static_cast<int>(ranking.size()), &count, ranking.data()),
          "ranking a convolution's algorithms");
    for (const Candidate& candidate : std::span(ranking).first(count)) {
      if (candidate.status != CUDNN_STATUS_SUCCESS ||
          candidate.determinism != CUDNN_DETERMINISTIC ||
          candidate.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) {
        continue;
      }
      Choice choice{candidate.algo, is_strict ? CUDNN_FMA_MATH : candidate.mathType, 0};
      descriptors_.set_math(choice.math);
      const cudnnStatus_t status =
          direction.workspace_size(cudnn_->handle, first, second, descriptors_.windows.get(),
                                   result, candidate.algo, &choice.workspace);
      if (status == CUDNN_STATUS_SUCCESS && choice.workspace <= workspace_limit()) return choice;
    }
    fail("cuDNN has no deterministic algorithm for a {} convolution of {} by {}", dtype_,
         call_.plan.input_shape(), call_.plan.weight_shape());
  }

  /// Large tensors may need room in proportion.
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
  Exclusive<Cudnn> cudnn_;
  Exclusive<Choices> choices_;
};

}  // namespace

void cudnn_convolve(Queue& queue, const CudnnConvolution& call, const ConvolutionTensors& tensors) {
  CudnnConvolution lifted = call;
  lifted.plan.rank = static_cast<int>(cudnn_axes(call.plan.axes).size());
  Convolver(queue, lifted, tensors).run();
}

}  // namespace ember::detail::cuda
