// The arguments that cuBLAS, cuDNN and cuSPARSE are given. Their stand-ins refuse what is illegal;
// these tests ask for what is wanted.

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>

#include "tests/cuda/against_cpu.hpp"
#include "tests/cuda/gpu_settings.hpp"
#include "tests/emulator/vendor/calls.hpp"

using namespace ember;
using namespace ember::test;
using emulator::Arguments;

namespace {

Variable on_gpu(const Shape& shape, DType dtype = DType::float32) {
  return whole_numbers(shape, dtype).to(Device::cuda());
}

/// The calls to `function` since the last look at them.
emulator::Calls take(const char* function) {
  return std::exchange(emulator::vendor_calls()[function], {});
}

void check_last(const char* function, const Arguments& expected) {
  const emulator::Calls calls = take(function);
  REQUIRE(calls.count > 0);
  for (const auto& argument : expected)
    CHECK_MESSAGE(calls.last.at(argument.first) == argument.second, argument.first);
}

struct FreshCalls : RestoreGpuSettings {
  FreshCalls() { emulator::vendor_calls().clear(); }
};

}  // namespace

TEST_CASE_FIXTURE(FreshCalls, "cuBLAS reads transposed, narrowed and repeated matrices in place") {
  (void)linear(on_gpu({5, 20}).narrow(1, 0, 7), on_gpu({3, 7}));
  check_last("cublasGemm", {{"transa", CUBLAS_OP_T},
                            {"transb", CUBLAS_OP_N},
                            {"m", 3},
                            {"n", 5},
                            {"k", 7},
                            {"lda", 7},
                            {"ldb", 20},
                            {"ldc", 3}});
  (void)matmul(on_gpu({5, 7}), on_gpu({4, 7, 3}));
  check_last("cublasGemm", {{"batch", 4}, {"strideA", 21}, {"strideB", 0}, {"beta", 0}});
  (void)matmul(on_gpu({2, 0}), on_gpu({0, 3}));
  CHECK(take("cublasGemm").count == 0);
}

TEST_CASE_FIXTURE(FreshCalls, "a bias is cublasLt's epilogue, whose kernel is chosen once") {
  const Variable x = on_gpu({5, 21}).narrow(1, 0, 17);
  const Variable weight = on_gpu({3, 17});
  const Variable bias = on_gpu({3});
  for (const int rankings : {1, 0}) {
    emulator::counts() = {};
    (void)linear(x, weight, bias);
    CHECK(emulator::counts().launches == 1);
    check_last("cublasLtMatmul", {{"transa", CUBLAS_OP_T},
                                  {"transb", CUBLAS_OP_N},
                                  {"m", 3},
                                  {"n", 5},
                                  {"k", 17},
                                  {"lda", 17},
                                  {"ldb", 21},
                                  {"ldd", 3},
                                  {"compute", CUBLAS_COMPUTE_32F}});
    CHECK(take("cublasLtMatmulAlgoGetHeuristic").count == rankings);
  }
  set_allow_tf32(true);
  (void)linear(x, weight, bias);
  check_last("cublasLtMatmul", {{"compute", CUBLAS_COMPUTE_32F_FAST_TF32}});
  check_last("cublasLtMatmulAlgoGetHeuristic",
             {{"reductions", CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}});
}

TEST_CASE_FIXTURE(FreshCalls, "a bias is added at any alignment, and where cublasLt declines") {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const std::int64_t width : {8, 13}) {
      for (const std::int64_t shift : {0, 1}) {
        const auto shifted = [=](const Variables& in) {
          return Variables{linear(in[0].narrow(1, shift, 8), in[1].narrow(1, shift, 8),
                                  in[2].narrow(0, shift, width))
                               .detach()};
        };
        check_against_cpu(shifted, {whole_numbers({3, 16}, dtype),
                                    whole_numbers({width, 16}, dtype), whole_numbers({16}, dtype)});
        CHECK(take("cublasLtMatmul").count == (width == 13 ? 0 : 1));
      }
    }
  }
}

TEST_CASE_FIXTURE(FreshCalls, "TF32 is off unless it is asked for") {
  const auto run = [](DType dtype) { (void)matmul(on_gpu({2, 2}, dtype), on_gpu({2, 2}, dtype)); };
  run(DType::float32);
  check_last("cublasGemm", {{"compute", CUBLAS_COMPUTE_32F}});
  set_allow_tf32(true);
  run(DType::float32);
  check_last("cublasGemm", {{"compute", CUBLAS_COMPUTE_32F_FAST_TF32}});
  run(DType::float16);
  check_last("cublasGemm", {{"compute", CUBLAS_COMPUTE_32F},
                            {"math", CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION}});
}

TEST_CASE_FIXTURE(FreshCalls, "cuDNN pools when it is chosen, and only the windows that it has") {
  const Variable x = on_gpu({1, 2, 7, 7});
  (void)max_pool2d(x, 2);
  CHECK(take("cudnnPoolingForward").count == 0);
  set_pooling_engine(PoolingEngine::cudnn);
  (void)max_pool2d(x, 2);
  check_last("cudnnPoolingForward", {{"mode", CUDNN_POOLING_MAX_DETERMINISTIC}, {"rank", 4}});
  avg_pool3d(x.detach().requires_grad_(), 2, {.count_include_pad = false}).sum().backward();
  for (const char* function : {"cudnnPoolingForward", "cudnnPoolingBackward"})
    check_last(function, {{"mode", CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING}, {"rank", 5}});
  (void)max_pool2d(x, 2, {.dilation = 2});
  (void)max_pool2d(x, 2, {.ceil_mode = true});
  (void)max_pool2d_with_indices(x, 2);
  (void)adaptive_avg_pool2d(x, 4);
  CHECK(take("cudnnPoolingForward").count == 0);
}

TEST_CASE_FIXTURE(FreshCalls, "cuSPARSE gets coalesced, aligned products that are not 16-bit") {
  const Variable indices = ints({2, 0, 2, 1, 3, 1}).reshape({2, 3}).to(Device::cuda());
  const auto multiply = [&](DType dtype, std::int64_t nnz) {
    const Variable values = on_gpu({nnz}, dtype).requires_grad_();
    const Variable unaligned = on_gpu({21}, dtype).narrow(0, 1, 20).reshape({4, 5});
    matmul(sparse_coo(indices.narrow(1, 0, nnz), values, {3, 4}), unaligned).sum().backward();
  };
  multiply(DType::float32, 3);
  check_last("cusparseSpMM", {{"m", 3}, {"n", 5}, {"k", 4}, {"nnz", 2}});
  check_last("cusparseSDDMM", {{"m", 3}, {"n", 4}, {"k", 5}, {"nnz", 2}});
  multiply(DType::float16, 3);
  multiply(DType::float32, 0);
  CHECK(take("cusparseSpMM").count + take("cusparseSDDMM").count == 0);
}

TEST_CASE_FIXTURE(FreshCalls, "batch norm's backward runs on cuDNN") {
  const Variable x = on_gpu({4, 3, 2, 5}).requires_grad_();
  batch_norm(x, {}, {}, {.training = true}).sum().backward();
  check_last("cudnnBatchNormalizationBackward", {{"batch", 4}, {"channels", 3}, {"inner", 10}});
}

TEST_CASE("each device has its own handles") {
  for (const Device device : {Device::cuda(1), Device::cuda(0)}) {
    const Variable x = ones({2, 2}, {.device = device});
    CHECK(numbers(matmul(x, x)) == Numbers{2, 2, 2, 2});
    CHECK(numbers(matmul(to_sparse(x), x)) == Numbers{2, 2, 2, 2});
    CHECK(numbers(conv1d(x.unsqueeze(0), x.unsqueeze(0))) == Numbers{4});
  }
}
