#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "framework/backend/plans/convolution.hpp"
#include "framework/backend/plans/map.hpp"
#include "framework/backend/plans/pooling.hpp"
#include "framework/backend/plans/reduction.hpp"
#include "framework/backend/plans/rows.hpp"
#include "framework/backend/plans/update.hpp"
#include "framework/core/random.hpp"
#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

// Defined in headers of plans/ that only their users include.
struct Attention;
struct AttentionGradients;
struct Blend;
struct Ctc;
struct Factorization;
struct GridSampling;
struct LinearSystem;
struct Normalization;
struct NormalizationGradients;
struct PadPlan;
struct QuantizedMatrix;
struct RecurrentGradients;
struct RecurrentLayer;
struct Scan;

/// What `Backend::random` draws, from two parameters.
struct Distribution {
  enum class Kind : std::uint8_t {
    uniform,  ///< floats in [a, b)
    normal,   ///< mean a, standard deviation b
    integer,  ///< integers in [a, b)
  };
  Kind kind;
  Scalar a;
  Scalar b;
  std::int64_t first = 0;  ///< for floats: the element of the draw to start at, a multiple of 4
};

/// What `Backend::scatter` does with a value at its destination.
enum class Scatter : std::uint8_t { assign, add, multiply, max, min };

/// The kernels of one device. Callers validate and allocate, so a kernel only computes.
///
/// Unless a kernel says otherwise, its tensors are on this device, may be empty and have any
/// strides, and results do not overlap inputs. 16-bit floats are computed in float32. A device may
/// queue the work: only kernels that return something wait for it. Results never depend on the
/// number of threads.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Copies with broadcasting and conversion. Either side may be on the host.
  virtual void copy(const Tensor& from, const Tensor& to) = 0;

  /// Copies each contiguous tensor to the one of its shape and dtype in `to`, in one launch. Their
  /// addresses and sizes in bytes are even.
  virtual void copy_all(std::span<const Tensor> from, std::span<const Tensor> to) = 0;

  /// Copies to a contiguous tensor of the same shape and dtype, in reverse order along `dims`.
  virtual void flip(const Tensor& from, DimSet dims, const Tensor& to) = 0;

  /// Copies to the middle of a contiguous tensor of the same dtype, and fills the margins. By
  /// default it is a `copy`, and a `map` or a `gather` for each margin.
  virtual void pad(const PadPlan& plan, const Tensor& from, const Tensor& to);

  /// The only element. By default it is a `copy` to the host.
  virtual Scalar read(const Tensor& tensor);

  /// Converts the inputs to `compute`, applies `map` and converts to the dtype of `out`, which may
  /// be the very same view as an input.
  virtual void map(Map map, DType compute, std::span<const MapInput> inputs, const Tensor& out) = 0;

  /// Adds the terms from left to right in one pass, converting and broadcasting as `map` does.
  virtual void add_n(DType compute, std::span<const Tensor> terms, const Tensor& out) = 0;

  /// Fills a contiguous tensor. Element i depends on `state` and i alone.
  virtual void random(const Distribution& distribution, const RandomState& state,
                      const Tensor& out) = 0;

  /// Fills a contiguous tensor with `start + i * step`.
  virtual void arange(Scalar start, Scalar step, const Tensor& out) = 0;

  /// Reduces `input` over `dims`. `out` has the input's rank, with extent 1 in those dimensions,
  /// and any dtype: the arithmetic is at least as wide as both.
  virtual void reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out) = 0;

  /// Normalises along one dimension. The tensors are contiguous, of one shape with at least one
  /// dimension, and of one float dtype.
  virtual void softmax(const Softmax& plan, const Tensor& input, const Tensor& out) = 0;

  /// The prefix sums along the middle dimension, from the far end if `reversed`. The tensors are
  /// contiguous, [outer, length, inner], and both float32, float64 or int64. Integers wrap.
  virtual void cumsum(const Tensor& input, bool reversed, const Tensor& out) = 0;

  /// Running products, extremes and log-sum-exps, and linear recurrences.
  virtual void scan(const Scan& plan) = 0;

  /// Sorts along the last dimension, keeping equal elements in order; NaN is the greatest. `values`
  /// and the int64 `indices` may be shorter there than `input`, and receive those that fit from
  /// rank `first` on.
  virtual void sort(const Tensor& input, bool descending, std::int64_t first, const Tensor& values,
                    const Tensor& indices) = 0;

  /// The loss of contiguous float logits [batch, classes, ...]: one number, or one for each row,
  /// which is a line along the classes. Given the loss's `gradient`, `out` receives that of the
  /// logits instead, in their dtype. All other floats have the logits' widened dtype.
  virtual void cross_entropy(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
                             const Tensor& out) = 0;

  /// `out = a @ b + bias` for `a` [..., m, k], `b` [..., k, n] and `out` [..., m, n], of one dtype
  /// and equal batch extents (strides may be 0). `bias` is undefined or has shape [n].
  virtual void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) = 0;

  /// `out = input @ transpose(weight) + bias` for `input` [m, k], `weight` [n, k] and `out` [m, n].
  /// `bias` is undefined or [n]. The three tensors are contiguous, and share any float dtype.
  virtual void quantized_linear(const Tensor& input, const QuantizedMatrix& weight,
                                const Tensor& bias, const Tensor& out) = 0;

  /// Writes the weights that the codes stand for, to a contiguous `out` of any float dtype.
  virtual void dequantize(const QuantizedMatrix& matrix, const Tensor& out) = 0;

  /// Factorises each matrix of a batch, with LAPACK or cuSOLVER.
  virtual void factorize(const Factorization& plan) = 0;

  /// Solves a batch of systems whose matrices are triangular or factorised.
  virtual void solve(const LinearSystem& system) = 0;

  /// Computes one tensor of a convolution from the other two. Padding counts as zeros.
  virtual void convolve(const Convolution& plan, Convolution::Unknown unknown,
                        const ConvolutionTensors& tensors) = 0;

  /// Reduces each window. The tensors are contiguous and end in the planes of `plan`; values have
  /// one float dtype. The optional `positions`, of `plan.position_dtype`, receive each maximum's
  /// place in its plane.
  virtual void pool(const Pooling& plan, const Tensor& input, const Tensor& out,
                    const Tensor& positions) = 0;

  /// Writes the gradient of that kernel's input. A maximum needs its `positions`.
  virtual void pool_backward(const Pooling& plan, const Tensor& gradient, const Tensor& positions,
                             const Tensor& out) = 0;

  /// Reads images at the points of a grid, or finds the gradients of that.
  virtual void sample_grid(const GridSampling& plan) = 0;

  /// Resamples the middle dimension of tensors [outer, length, inner].
  virtual void blend(const Blend& plan, const Tensor& input, const Tensor& out) = 0;

  /// Layer, RMS, group or batch normalisation: the statistics and the result.
  virtual void normalize(const Normalization& plan, const Tensor& out) = 0;
  virtual void normalize_backward(const Normalization& plan,
                                  const NormalizationGradients& gradients) = 0;

  /// Scaled dot-product attention, in memory that is linear in the lengths of the sequences.
  virtual void attend(const Attention& plan) = 0;
  virtual void attend_backward(const Attention& plan, const AttentionGradients& gradients) = 0;

  /// One layer of an LSTM or a GRU, through all its time steps, from the input's product.
  virtual void recur(const RecurrentLayer& layer) = 0;
  virtual void recur_backward(const RecurrentLayer& layer, const RecurrentGradients& gradients) = 0;

  /// Connectionist temporal classification: each sequence's loss, or its gradient.
  virtual void ctc(const Ctc& plan) = 0;

  /// The first of the contiguous int64 `indices` that breaks the rule, if any does.
  virtual std::optional<BadIndex> find_bad_index(const Tensor& indices, const IndexRule& rule) = 0;

  /// Whether all the checks hold, in one launch.
  virtual bool all_valid(std::span<const IndexCheck> checks) = 0;

  /// Sorts the columns of `keys`, contiguous int64 [extents.size(), n], keeping equal ones in
  /// order. Columns whose first key equals `skip` are left out. It allocates its results, whose
  /// sizes depend on the data.
  virtual Groups group(const Tensor& keys, const Shape& extents, std::int64_t skip) = 0;

  /// Reduces rows of `table` [rows, width] by segment into `out` [segments, width]. Both have one
  /// dtype unless the table is quantized, and `out` is contiguous.
  virtual void gather_reduce(const GatherReduce& plan, const Tensor& table, const Tensor& out) = 0;

  /// The same for tables of one float dtype, in launches that do not grow with their number.
  virtual void gather_reduce_all(std::span<const GatherTask> tasks) = 0;

  /// Sums a gradient's entries by id, into results that it allocates. It never waits: a GPU pads
  /// them instead of learning how many ids are distinct.
  virtual DeferredGradient reduce_by_id(const DeferredGradient& gradient) = 0;

  /// Adds what a gradient stands for to the contiguous `table`. By default it is a
  /// `reduce_by_id` and an `add_rows`.
  virtual void add_by_id(const DeferredGradient& gradient, const Tensor& table);

  /// Limits the norms of the rows of `table` that the contiguous int64 `ids` name. Neither is
  /// empty. If that changes any, it returns them all as they were. By default it is made of other
  /// kernels.
  virtual std::optional<TableRows> renormalise(const MaxNorm& plan, const Tensor& ids,
                                               const Tensor& table);

  /// The norm of a contiguous float tensor that is not empty, as the 0-d float64 `out`. Zeros at
  /// the end, which is where `reduce_by_id` pads, do not change its bits.
  virtual void padded_norm(const Tensor& elements, double order, const Tensor& out) = 0;

  /// For each entry, the segment that holds it. See `GatherReduce::offsets`.
  virtual void segment_ids(const Tensor& offsets, const Tensor& out) = 0;

  /// Adds row i of the contiguous `values` [n, width] to row `rows[i]` of the contiguous `table`.
  /// The int64 `rows` are distinct, but for the padding of `reduce_by_id`.
  virtual void add_rows(const Tensor& values, const Tensor& rows, const Tensor& table) = 0;

  /// Each element of `out` is the one of `table` at the same position, but along `dim` at `index`.
  /// The int64 `index` has the shape of `out`; outside `dim`, the table is at least as large.
  virtual void gather(const Tensor& table, int dim, const Tensor& index, const Tensor& out) = 0;

  /// The reverse of `gather`, which updates `table`. Of values that are assigned to one place, the
  /// last along `dim` stays. In `max` and `min` NaN wins.
  virtual void scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
                       const Tensor& table) = 0;

  /// Where a contiguous bool tensor holds: ascending int64 positions, which it allocates.
  virtual Tensor find_true(const Tensor& mask) = 0;

  /// As `add_rows`, but overwrites those rows.
  virtual void put_rows(const Tensor& values, const Tensor& rows, const Tensor& table) = 0;

  /// `out[i]` is the dot product of row `a_rows[i]` of `a` and row `b_rows[i]` of `b`. All are
  /// contiguous, the indices int64 and the rest of one float dtype.
  virtual void gather_dot(const Tensor& a, const Tensor& a_rows, const Tensor& b,
                          const Tensor& b_rows, const Tensor& out) = 0;

  /// `out = a @ b` for the sparse `a` with `values` [nnz] at the int64 `indices` [2, nnz], which
  /// are sorted and distinct. All are contiguous but `b`. By default it is a `gather_reduce`.
  virtual void sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                             const Tensor& out);

  /// `a @ transpose(b)` at such `indices` alone: the gradient of that kernel's values. All are
  /// contiguous. By default it is a `gather_dot`.
  virtual void sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                              const Tensor& out);

  /// For each of `values`, how many of the ascending `sorted` are below it, or with `or_equal` at
  /// most it. `sorted` is 1-D, or has a row for each row of `values`. Both are int64, float32 or
  /// float64, `out` is int64, and all are contiguous.
  virtual void count_below(const Tensor& sorted, const Tensor& values, bool or_equal,
                           const Tensor& out) = 0;

  /// One optimizer step on one parameter, in one pass.
  virtual void update(const UpdateRule& rule, const UpdateTensors& tensors) = 0;

  /// `update` of parameters that do not overlap, with its bits. By default it is one for each.
  virtual void update_all(std::span<const ParameterUpdate> updates);

  /// The norm of each float tensor, in the contiguous float64 `out` [tensors]. None is empty. By
  /// default it is a `reduce` of each.
  virtual void norm_all(std::span<const Tensor> tensors, double order, const Tensor& out);

  /// Multiplies float tensors by the 0-d `factor`, which has their widened dtype. Each of `to` has
  /// the shape and dtype of its source, and may be that very view. By default it is a `map` of
  /// each.
  virtual void scale_all(std::span<const Tensor> from, const Tensor& factor,
                         std::span<const Tensor> to);

  /// Likewise clamps them to [-limit, limit].
  virtual void clamp_all(std::span<const Tensor> from, double limit, std::span<const Tensor> to);

  /// One step on each of several tables, which do not overlap. It has the bits of `reduce_by_id`
  /// and then `update`.
  virtual void update_tables(std::span<const TableUpdate> tables) = 0;
};

[[nodiscard]] Backend& backend_for(Device device);
[[nodiscard]] inline Backend& backend_for(const Tensor& tensor) {
  return backend_for(tensor.device());
}

}  // namespace ember::detail
