#include "framework/backend/cuda/gemm/cublas.hpp"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <compare>

#include "framework/backend/cuda/runtime/vendor.hpp"
#include "framework/backend/gpu_settings.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"

#define EMBER_CUBLAS(function, ...) check(EMBER_IMPORTED(cublas, function)(__VA_ARGS__), #function)
#define EMBER_CUBLAS_LT(function, ...) \
  check(EMBER_IMPORTED(cublas_lt, function)(__VA_ARGS__), #function)

namespace ember::detail::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr std::size_t cublas_workspace_bytes = std::size_t{32} << 20;
constexpr std::uint32_t widest_access = 16;

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLAS: {} failed: {}", call, EMBER_IMPORTED(cublas, cublasGetStatusString)(status));
}

/// Matrices as cuBLAS sees them. It is column-major, so a row-major matrix is its transpose.
struct Operand {
  explicit Operand(const Tensor& matrices)
      : operation(is_row_major(matrices) ? CUBLAS_OP_N : CUBLAS_OP_T) {
    const Tensor stored = operation == CUBLAS_OP_N ? matrices : matrices.transpose(1, 2);
    // The stride of a single row means nothing, but cuBLAS checks it all the same.
    leading = stored.size(1) == 1 ? stored.size(2) : stored.stride(1);
    while (reinterpret_cast<std::uintptr_t>(matrices.address()) % alignment != 0) alignment /= 2;
  }

  auto operator<=>(const Operand&) const = default;

  cublasOperation_t operation;
  std::int64_t leading;
  /// A larger one enables no other kernel. Stating it would let the choice of a kernel, and so the
  /// result's bits, depend on where the allocator put a tensor.
  std::uint32_t alignment = widest_access;
};

cublasComputeType_t compute_type(DType dtype) {
  if (dtype == DType::float64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::float32 && allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
}

/// All that the choice of a kernel for `out = a @ b + bias` depends on. It is in cuBLAS's terms, in
/// which the transpose of the result is that of `b` times that of `a`.
struct BiasedProduct {
  BiasedProduct(const Tensor& a, const Tensor& b, const Tensor& out)
      : left(b),
        right(a),
        result(out),
        m(out.size(2)),
        n(out.size(1)),
        k(a.size(2)),
        dtype(out.dtype()),
        compute(compute_type(dtype)) {}

  auto operator<=>(const BiasedProduct&) const = default;

  Operand left;
  Operand right;
  Operand result;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  DType dtype;
  cublasComputeType_t compute;
};

/// cublasLt's descriptors of such a product, and the kernel that it ranks first.
class EpiloguePlan {
 public:
  EpiloguePlan(cublasLtHandle_t handle, const BiasedProduct& product, std::byte* workspace)
      : operation_(operation_for(product)),
        left_(layout_for(product.left, product.m, product.k, product.dtype)),
        right_(layout_for(product.right, product.k, product.n, product.dtype)),
        result_(layout_for(product.result, product.m, product.n, product.dtype)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, product.left.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, product.right.operation);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic takes the alignment of every later bias from this address.
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, workspace + widest_access);

    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    const cublasStatus_t status = EMBER_IMPORTED(cublas_lt, cublasLtMatmulAlgoGetHeuristic)(
        handle, operation_.get(), left_.get(), right_.get(), result_.get(), result_.get(),
        preference_for(product).get(), 1, &best, &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (status == CUBLAS_STATUS_SUCCESS && count > 0 && best.state == CUBLAS_STATUS_SUCCESS)
      algorithm_ = best.algo;
  }

  [[nodiscard]] bool run(cublasLtHandle_t handle, const Tensor& a, const Tensor& b,
                         const Tensor& bias, const Tensor& out, std::byte* workspace,
                         cudaStream_t stream) {
    if (!algorithm_) return false;
    const Tensor aligned_bias = aligned_contiguous(bias);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, aligned_bias.address());
    const ScalingFactor alpha(1, out.dtype());
    const ScalingFactor beta(0, out.dtype());
    const cublasStatus_t status = EMBER_IMPORTED(cublas_lt, cublasLtMatmul)(
        handle, operation_.get(), alpha.get(), b.address(), left_.get(), a.address(), right_.get(),
        beta.get(), out.address(), result_.get(), out.bytes(), result_.get(), &*algorithm_,
        workspace, cublas_workspace_bytes, stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
      algorithm_.reset();
      return false;
    }
    check(status, "cublasLtMatmul");
    return true;
  }

 private:
  template <class Descriptor>
  using Own = Owned<Descriptor, cublasStatus_t>;

  static Own<cublasLtMatmulDesc_t> operation_for(const BiasedProduct& product) {
    cublasLtMatmulDesc_t made = nullptr;
    EMBER_CUBLAS_LT(cublasLtMatmulDescCreate, &made, product.compute,
                    data_type(widened(product.dtype)));
    return {made, EMBER_IMPORTED(cublas_lt, cublasLtMatmulDescDestroy)};
  }

  /// `rows` and `columns` are those after its operation.
  static Own<cublasLtMatrixLayout_t> layout_for(const Operand& operand, std::int64_t rows,
                                                std::int64_t columns, DType dtype) {
    if (operand.operation != CUBLAS_OP_N) std::swap(rows, columns);
    cublasLtMatrixLayout_t made = nullptr;
    EMBER_CUBLAS_LT(cublasLtMatrixLayoutCreate, &made, data_type(dtype), rows, columns,
                    operand.leading);
    return {made, EMBER_IMPORTED(cublas_lt, cublasLtMatrixLayoutDestroy)};
  }

  static Own<cublasLtMatmulPreference_t> preference_for(const BiasedProduct& product) {
    cublasLtMatmulPreference_t made = nullptr;
    EMBER_CUBLAS_LT(cublasLtMatmulPreferenceCreate, &made);
    Own<cublasLtMatmulPreference_t> preference(
        made, EMBER_IMPORTED(cublas_lt, cublasLtMatmulPreferenceDestroy));
    const auto prefer = [made](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      EMBER_CUBLAS_LT(cublasLtMatmulPreferenceSetAttribute, made, name, &value, sizeof value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{cublas_workspace_bytes});
    // Where k is split, a second kernel adds the parts up in order, and none is rounded before.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.left.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.right.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.result.alignment);
    return preference;
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) {
    EMBER_CUBLAS_LT(cublasLtMatmulDescSetAttribute, operation_.get(), name,
                    static_cast<const void*>(&value), sizeof(T));
  }

  Own<cublasLtMatmulDesc_t> operation_;
  Own<cublasLtMatrixLayout_t> left_;
  Own<cublasLtMatrixLayout_t> right_;
  Own<cublasLtMatrixLayout_t> result_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
};

/// Both libraries on one device. They work in memory that they are given, since what they would
/// allocate themselves during a capture becomes part of the graph.
class Cublas {
 public:
  explicit Cublas(Queue& queue) : queue_(queue) {
    EMBER_CUBLAS(cublasCreate, &handle);
    // Otherwise partial sums of 16-bit floats may be rounded to 16 bits.
    EMBER_CUBLAS(cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  }

  void set_stream(cudaStream_t stream) {
    std::byte* const memory = workspace_for(stream);
    EMBER_CUBLAS(cublasSetStream, handle, stream);  // which discards the workspace
    EMBER_CUBLAS(cublasSetWorkspace, handle, memory, cublas_workspace_bytes);
  }

  [[nodiscard]] bool multiply_add(const Tensor& a, const Tensor& b, const Tensor& bias,
                                  const Tensor& out) {
    if (lt_handle_ == nullptr) EMBER_CUBLAS_LT(cublasLtCreate, &lt_handle_);
    if (plans_.size() > most_plans) plans_.clear();
    auto* const stream = queue_.stream();
    std::byte* const memory = workspace_for(stream);
    const BiasedProduct product(a, b, out);
    EpiloguePlan& plan = plans_.try_emplace(product, lt_handle_, product, memory).first->second;
    return plan.run(lt_handle_, a, b, bias, out, memory, stream);
  }

  cublasHandle_t handle = nullptr;

 private:
  static constexpr std::size_t most_plans = 4096;

  /// The stream of captures has its own: another thread may launch a graph between two kernels of
  /// one product.
  std::byte* workspace_for(cudaStream_t stream) {
    void*& memory = workspaces_[stream];
    if (memory == nullptr) memory = queue_.acquire(cublas_workspace_bytes);
    if (memory == nullptr) {
      allocator_for(queue_.device()).empty_cache();
      memory = queue_.acquire(cublas_workspace_bytes);
    }
    if (memory == nullptr)
      fail("out of memory: cannot allocate {} bytes for cuBLAS", cublas_workspace_bytes);
    return static_cast<std::byte*>(memory);
  }

  Queue& queue_;
  cublasLtHandle_t lt_handle_ = nullptr;
  std::map<cudaStream_t, void*> workspaces_;
  std::map<BiasedProduct, EpiloguePlan> plans_;
};

}  // namespace

bool is_row_major(const Tensor& matrices) {
  return (matrices.size(2) == 1 || matrices.stride(2) == 1) &&
         (matrices.size(1) == 1 || matrices.stride(1) >= matrices.size(2));
}

// The transpose of the result is that of `b` times that of `a`.
void cublas_multiply(Queue& queue, const Tensor& a, const Tensor& b, GemmScales scales,
                     const Tensor& out) {
  const Operand left(b);
  const Operand right(a);
  const Operand result(out);
  const cudaDataType type = data_type(a.dtype());
  const cudaDataType out_type = data_type(out.dtype());
  const ScalingFactor alpha(scales.alpha, out.dtype());
  const ScalingFactor beta(scales.beta, out.dtype());
  const LockedHandle<Cublas> cublas(queue);
  if (out.size(0) == 1) {
    EMBER_CUBLAS(cublasGemmEx_64, cublas->handle, left.operation, right.operation, out.size(2),
                 out.size(1), a.size(2), alpha.get(), b.bytes(), type, left.leading, a.bytes(),
                 type, right.leading, beta.get(), out.bytes(), out_type, result.leading,
                 compute_type(a.dtype()), CUBLAS_GEMM_DEFAULT);
  } else {
    EMBER_CUBLAS(cublasGemmStridedBatchedEx_64, cublas->handle, left.operation, right.operation,
                 out.size(2), out.size(1), a.size(2), alpha.get(), b.bytes(), type, left.leading,
                 b.stride(0), a.bytes(), type, right.leading, a.stride(0), beta.get(), out.bytes(),
                 out_type, result.leading, out.stride(0), out.size(0), compute_type(a.dtype()),
                 CUBLAS_GEMM_DEFAULT);
  }
}

bool cublas_multiply_add(Queue& queue, const Tensor& a, const Tensor& b, const Tensor& bias,
                         const Tensor& out) {
  return LockedHandle<Cublas>(queue)->multiply_add(a, b, bias, out);
}

void with_cublas(Queue& queue, FunctionRef<void(cublasHandle_t)> body) {
  const LockedHandle<Cublas> cublas(queue);
  body(cublas->handle);
}

}  // namespace ember::detail::cuda
