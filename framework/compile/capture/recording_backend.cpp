// The kernels that only write their arguments. Those that return something are in guards.cpp.

#include "framework/compile/capture/recording_backend.hpp"

#include <algorithm>

#include "framework/core/capture/listener.hpp"

namespace ember::detail::compiler {
namespace {

constexpr Access r = Access::read;
constexpr Access w = Access::write;
constexpr Access rw = Access::update;

/// The CPU's batched kernels are loops over others, and passes can do more with those.
bool is_one_step(std::span<const Tensor> tensors) {
  return !tensors.empty() && !tensors[0].device().is_cpu();
}

/// A mere write would give each tensor a second buffer.
Access access_to(std::span<const Tensor> to, std::span<const Tensor> from) {
  return std::ranges::equal(to, from, &Tensor::is_same_view) ? rw : w;
}

}  // namespace

void RecordingBackend::run(std::unique_ptr<Step> step) {
  {
    const CaptureScope paused;
    (void)step->run();
  }
  recording_.add(std::move(step));
}

template <auto method, class... Arguments>
void RecordingBackend::run(const char* name, const Accesses<method>& access,
                           const Arguments&... arguments) {
  run(std::make_unique<Call<method>>(name, real_, access, arguments...));
}

void RecordingBackend::copy(const Tensor& from, const Tensor& to) {
  if (!from.device().is_cpu() || !to.device().is_cpu())
    return run<&Backend::copy>("copy", {r, w}, from, to);
  const MapInput input = from;
  map(Map::identity, to.dtype(), {&input, 1}, to);
}

void RecordingBackend::copy_all(std::span<const Tensor> from, std::span<const Tensor> to) {
  run<&Backend::copy_all>("copy_all", {r, w}, from, to);
}

void RecordingBackend::flip(const Tensor& from, DimSet dims, const Tensor& to) {
  run<&Backend::flip>("flip", {r, r, w}, from, dims, to);
}

void RecordingBackend::pad(const PadPlan& plan, const Tensor& from, const Tensor& to) {
  if (!to.device().is_cpu()) return Backend::pad(plan, from, to);
  run<&Backend::pad>("pad", {r, r, w}, plan, from, to);
}

void RecordingBackend::map(Map map, DType compute, std::span<const MapInput> inputs,
                           const Tensor& out) {
  run(std::make_unique<MapStep>(real_, map, compute, inputs, out));
}

void RecordingBackend::add_n(DType compute, std::span<const Tensor> terms, const Tensor& out) {
  run<&Backend::add_n>("add_n", {r, r, w}, compute, terms, out);
}

void RecordingBackend::random(const Distribution& distribution, const RandomState& state,
                              const Tensor& out) {
  run<&Backend::random>("random", {r, r, w}, distribution, state, out);
}

void RecordingBackend::arange(Scalar start, Scalar step, const Tensor& out) {
  run<&Backend::arange>("arange", {r, r, w}, start, step, out);
}

void RecordingBackend::reduce(const Reduce& plan, const Tensor& input, DimSet dims,
                              const Tensor& out) {
  run<&Backend::reduce>("reduce", {w, r, r, w}, plan, input, dims, out);
}

void RecordingBackend::softmax(const Softmax& plan, const Tensor& input, const Tensor& out) {
  run<&Backend::softmax>("softmax", {r, r, w}, plan, input, out);
}

void RecordingBackend::cumsum(const Tensor& input, bool reversed, const Tensor& out) {
  run<&Backend::cumsum>("cumsum", {r, r, w}, input, reversed, out);
}

void RecordingBackend::scan(const Scan& plan) { run<&Backend::scan>("scan", {w}, plan); }

void RecordingBackend::sort(const Tensor& input, bool descending, std::int64_t first,
                            const Tensor& values, const Tensor& indices) {
  run<&Backend::sort>("sort", {r, r, r, w, w}, input, descending, first, values, indices);
}

void RecordingBackend::cross_entropy(const CrossEntropy& plan, const Tensor& logits,
                                     const Tensor& gradient, const Tensor& out) {
  run<&Backend::cross_entropy>("cross_entropy", {gradient.defined() ? r : w, r, r, w}, plan, logits,
                               gradient, out);
}

void RecordingBackend::matmul(const Tensor& a, const Tensor& b, const Tensor& bias,
                              const Tensor& out) {
  run<&Backend::matmul>("matmul", {r, r, r, w}, a, b, bias, out);
}

void RecordingBackend::quantized_linear(const Tensor& input, const QuantizedMatrix& weight,
                                        const Tensor& bias, const Tensor& out) {
  run<&Backend::quantized_linear>("quantized_linear", {r, r, r, w}, input, weight, bias, out);
}

void RecordingBackend::dequantize(const QuantizedMatrix& matrix, const Tensor& out) {
  run<&Backend::dequantize>("dequantize", {r, w}, matrix, out);
}

void RecordingBackend::factorize(const Factorization& plan) {
  run<&Backend::factorize>("factorize", {w}, plan);
}

void RecordingBackend::solve(const LinearSystem& system) {
  run<&Backend::solve>("solve", {w}, system);
}

void RecordingBackend::convolve(const Convolution& plan, Convolution::Unknown unknown,
                                const ConvolutionTensors& tensors) {
  run(std::make_unique<ConvolveStep>(real_, FusedConvolution{plan, unknown, tensors}));
}

void RecordingBackend::pool(const Pooling& plan, const Tensor& input, const Tensor& out,
                            const Tensor& positions) {
  run<&Backend::pool>("pool", {r, r, w, w}, plan, input, out, positions);
}

void RecordingBackend::pool_backward(const Pooling& plan, const Tensor& gradient,
                                     const Tensor& positions, const Tensor& out) {
  run<&Backend::pool_backward>("pool_backward", {r, r, r, w}, plan, gradient, positions, out);
}

void RecordingBackend::normalize(const Normalization& plan, const Tensor& out) {
  run<&Backend::normalize>("normalize", {w, w}, plan, out);
}

void RecordingBackend::normalize_backward(const Normalization& plan,
                                          const NormalizationGradients& gradients) {
  run<&Backend::normalize_backward>("normalize_backward", {r, w}, plan, gradients);
}

void RecordingBackend::attend(const Attention& plan) { run<&Backend::attend>("attend", {w}, plan); }

void RecordingBackend::attend_backward(const Attention& plan, const AttentionGradients& gradients) {
  run<&Backend::attend_backward>("attend_backward", {r, w}, plan, gradients);
}

void RecordingBackend::recur(const RecurrentLayer& layer) {
  run<&Backend::recur>("recur", {w}, layer);
}

void RecordingBackend::recur_backward(const RecurrentLayer& layer,
                                      const RecurrentGradients& gradients) {
  run<&Backend::recur_backward>("recur_backward", {r, w}, layer, gradients);
}

void RecordingBackend::sample_grid(const GridSampling& plan) {
  run<&Backend::sample_grid>("sample_grid", {w}, plan);
}

void RecordingBackend::blend(const Blend& plan, const Tensor& input, const Tensor& out) {
  run<&Backend::blend>("blend", {r, r, w}, plan, input, out);
}

void RecordingBackend::ctc(const Ctc& plan) { run<&Backend::ctc>("ctc", {w}, plan); }

void RecordingBackend::gather_reduce(const GatherReduce& plan, const Tensor& table,
                                     const Tensor& out) {
  run<&Backend::gather_reduce>("gather_reduce", {w, r, w}, plan, table, out);
}

void RecordingBackend::gather_reduce_all(std::span<const GatherTask> tasks) {
  run<&Backend::gather_reduce_all>("gather_reduce_all", {w}, tasks);
}

void RecordingBackend::add_by_id(const DeferredGradient& gradient, const Tensor& table) {
  run<&Backend::add_by_id>("add_by_id", {r, rw}, gradient, table);
}

void RecordingBackend::padded_norm(const Tensor& elements, double order, const Tensor& out) {
  run<&Backend::padded_norm>("padded_norm", {r, r, w}, elements, order, out);
}

void RecordingBackend::segment_ids(const Tensor& offsets, const Tensor& out) {
  run<&Backend::segment_ids>("segment_ids", {r, w}, offsets, out);
}

void RecordingBackend::add_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  run<&Backend::add_rows>("add_rows", {r, r, rw}, values, rows, table);
}

void RecordingBackend::put_rows(const Tensor& values, const Tensor& rows, const Tensor& table) {
  run<&Backend::put_rows>("put_rows", {r, r, rw}, values, rows, table);
}

void RecordingBackend::gather(const Tensor& table, int dim, const Tensor& index,
                              const Tensor& out) {
  run<&Backend::gather>("gather", {r, r, r, w}, table, dim, index, out);
}

void RecordingBackend::scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
                               const Tensor& table) {
  run<&Backend::scatter>("scatter", {r, r, r, r, rw}, kind, values, dim, index, table);
}

void RecordingBackend::gather_dot(const Tensor& a, const Tensor& a_rows, const Tensor& b,
                                  const Tensor& b_rows, const Tensor& out) {
  run<&Backend::gather_dot>("gather_dot", {r, r, r, r, w}, a, a_rows, b, b_rows, out);
}

void RecordingBackend::sparse_matmul(const Tensor& indices, const Tensor& values, const Tensor& b,
                                     const Tensor& out) {
  run<&Backend::sparse_matmul>("sparse_matmul", {r, r, r, w}, indices, values, b, out);
}

void RecordingBackend::sampled_matmul(const Tensor& indices, const Tensor& a, const Tensor& b,
                                      const Tensor& out) {
  run<&Backend::sampled_matmul>("sampled_matmul", {r, r, r, w}, indices, a, b, out);
}

void RecordingBackend::count_below(const Tensor& sorted, const Tensor& values, bool or_equal,
                                   const Tensor& out) {
  run<&Backend::count_below>("count_below", {r, r, r, w}, sorted, values, or_equal, out);
}

void RecordingBackend::update(const UpdateRule& rule, const UpdateTensors& tensors) {
  run<&Backend::update>("update", {r, rw}, rule, tensors);
}

void RecordingBackend::update_all(std::span<const ParameterUpdate> updates) {
  if (updates.empty() || !is_one_step({&updates[0].tensors.parameter, 1}))
    return Backend::update_all(updates);
  run<&Backend::update_all>("update_all", {rw}, updates);
}

void RecordingBackend::norm_all(std::span<const Tensor> tensors, double order, const Tensor& out) {
  if (!is_one_step(tensors)) return Backend::norm_all(tensors, order, out);
  run<&Backend::norm_all>("norm_all", {r, r, w}, tensors, order, out);
}

void RecordingBackend::scale_all(std::span<const Tensor> from, const Tensor& factor,
                                 std::span<const Tensor> to) {
  if (!is_one_step(from)) return Backend::scale_all(from, factor, to);
  run<&Backend::scale_all>("scale_all", {r, r, access_to(to, from)}, from, factor, to);
}

void RecordingBackend::clamp_all(std::span<const Tensor> from, double limit,
                                 std::span<const Tensor> to) {
  if (!is_one_step(from)) return Backend::clamp_all(from, limit, to);
  run<&Backend::clamp_all>("clamp_all", {r, r, access_to(to, from)}, from, limit, to);
}

void RecordingBackend::update_tables(std::span<const TableUpdate> tables) {
  run<&Backend::update_tables>("update_tables", {rw}, tables);
}

}  // namespace ember::detail::compiler
