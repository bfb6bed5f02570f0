// A folded kernel writes a channels-last twin of the buffer that it stands for, and a copy from the
// twin follows it. Other folded kernels read the twin, so most of those copies are dead work.

#include <optional>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"
#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {
namespace {

class FoldedStep final : public Step {
 public:
  FoldedStep(const Fuser& fuser, const FusedConvolution& call)
      : Step("convolve"),
        folded{.plan = call.plan,
               .input = call.tensors.input,
               .weight = call.tensors.weight,
               .output = call.tensors.output},
        fuser_(fuser),
        bias_(call.tensors.bias) {
    packs = true;
  }

  void visit(OperandVisitor& visitor) override {
    visitor.reads(folded.input, folded.weight, folded.residual, bias_, norm);
    visitor(Access::write, folded.output);
  }

  void prepare() override {
    folded.scale = Tensor::empty({folded.weight.size(0)}, DType::float32, folded.weight.device());
    folded.shift = folded.scale.empty_like(DType::float32);
    prepared_ = fuser_.folded_convolution(folded);
  }

  void pack() override {
    const Tensor& scale = folded.scale;
    const Tensor& shift = folded.shift;
    fill(scale, 1);
    bias_.defined() ? copy_into(bias_, shift) : fill(shift, 0);
    if (norm) {
      map_into(scale, Map::add, {norm->variance, norm->eps});
      map_into(scale, Map::rsqrt, {scale});
      if (norm->weight.defined()) map_into(scale, Map::mul, {scale, norm->weight});
      map_into(shift, Map::sub, {shift, norm->mean});
      map_into(shift, Map::mul, {shift, scale});
      if (norm->bias.defined()) map_into(shift, Map::add, {shift, norm->bias});
    }
    prepared_->pack();
  }
  std::int64_t packed_bytes() const override { return prepared_->packed_bytes(); }

  bool run() override {
    prepared_->run();
    return true;
  }

  FoldedConvolution folded;
  std::optional<Normalization> norm;  ///< without its input

 private:
  const Fuser& fuser_;
  Tensor bias_;
  std::unique_ptr<PreparedKernel> prepared_;
};

class ChannelsLastPoolStep final : public Step {
 public:
  ChannelsLastPoolStep(const Fuser& fuser, const Pooling& plan, Tensor input, Tensor out)
      : Step("pool"), fuser_(fuser), plan_(plan), input_(std::move(input)), out_(std::move(out)) {}

  void visit(OperandVisitor& visitor) override {
    visitor.reads(input_);
    visitor(Access::write, out_);
  }
  void prepare() override { prepared_ = fuser_.channels_last_pool(plan_, input_, out_); }
  bool run() override {
    prepared_->run();
    return true;
  }

 private:
  const Fuser& fuser_;
  Pooling plan_;
  Tensor input_;
  Tensor out_;
  std::unique_ptr<PreparedKernel> prepared_;
};

Layout channels_last(const Shape& shape) {
  Dims order{0};
  Dims back{0, shape.size() - 1};
  for (int dim = 2; dim < shape.size(); ++dim) {
    order.push_back(dim);
    back.push_back(dim - 1);
  }
  order.push_back(1);
  return Layout::contiguous(Layout::contiguous(shape).permute(order).shape).permute(back);
}

Tensor as_channels_last(const Tensor& tensor) { return tensor.view(channels_last(tensor.shape())); }

class Folder {
 public:
  explicit Folder(Program& program)
      : program_(program), steps_(program.steps), users_(users_of(program, steps_)) {}

  void run() {
    for (std::size_t i = 0; i < steps_.size(); ++i) fold_from(i);
    for (std::unique_ptr<Step>& step : steps_) {
      if (!step || lay_out_pool(step)) continue;
      auto* const folded = as<FoldedStep>(step);
      if (folded == nullptr) {
        laid_out_.push_back(std::move(step));
        continue;
      }
      FoldedConvolution& plan = folded->folded;
      if (const Tensor* const twin = twin_of(plan.input);
          twin && twin->shape() == plan.input.shape())
        plan.input = *twin;
      if (plan.residual.defined()) plan.residual = read_channels_last(plan.residual);
      const Tensor out = std::exchange(plan.output, new_twin(plan.output));
      add_with_copy(std::move(step), plan.output, out);
    }
    steps_ = std::move(laid_out_);
  }

 private:
  /// Whether it has the same elements wherever it is read.
  bool is_settled(const Tensor& tensor) const {
    const Buffer& buffer = program_.buffer_of(tensor);
    return users_[&buffer].writers.size() == (buffer.is_external() ? 0 : 1) ||
           buffer.kind == Buffer::Kind::constant;
  }

  /// The one step that needs this result, if there is just one.
  std::optional<std::size_t> only_reader(const Tensor& tensor) const {
    const Buffer& buffer = program_.buffer_of(tensor);
    const std::vector<std::size_t>& readers = users_[&buffer].readers;
    if (buffer.kind != Buffer::Kind::temporary || !is_settled(tensor) || readers.size() != 1)
      return {};
    return readers[0];
  }

  /// Each of these takes `next` into `step` if it can, and returns the result of both.
  Tensor take_norm(FoldedStep& step, const std::unique_ptr<Step>& next) const {
    const auto* const call = as<Call<&Backend::normalize>>(next);
    if (call == nullptr) return {};
    auto [norm, out] = call->arguments;
    const Tensor& result = step.folded.output;
    if (norm.kind != Normalization::Kind::fixed || !is_same_run(norm.input, result) ||
        norm.input.shape().slice(0, 2) != result.shape().slice(0, 2) || !suits(out, result))
      return {};
    for (const Tensor* const tensor : {&norm.weight, &norm.bias, &norm.mean, &norm.variance}) {
      if (tensor->defined() && !program_.is_constant(*tensor)) return {};
    }
    norm.input = {};
    step.norm = norm;
    return out;
  }

  Tensor take_residual(FoldedStep& step, const std::unique_ptr<Step>& next) const {
    const Chain::Link* const link = link_in(next, step);
    if (link == nullptr || link->map != Map::add) return {};
    const Tensor& result = step.folded.output;
    const Tensor& a = link->inputs[0].tensor;
    const Tensor& b = link->inputs[1].tensor;
    if (!a.defined() || !b.defined() || !(is_same_run(a, result) || is_same_run(b, result)))
      return {};
    const Tensor& other = a.shares_storage(result) ? b : a;
    if (other.shape() != result.shape() || other.dtype() != result.dtype() || !is_settled(other) ||
        a.shape() != b.shape())
      return {};
    step.folded.residual = other;
    return link->out;
  }

  Tensor take_clamp(FoldedStep& step, const std::unique_ptr<Step>& next) const {
    const Chain::Link* const link = link_in(next, step);
    if (link == nullptr || (link->map != Map::relu && link->map != Map::clamp)) return {};
    const std::vector<Chain::Input>& inputs = link->inputs;
    if (!inputs[0].tensor.defined() || !is_same_run(inputs[0].tensor, step.folded.output))
      return {};
    if (link->map == Map::relu) {
      step.folded.low = 0;
      return link->out;
    }
    const auto low = inputs[1].number.to<double>();
    const auto high = inputs[2].number.to<double>();
    if (inputs[1].tensor.defined() || inputs[2].tensor.defined() || !(low <= high)) return {};
    step.folded.low = low;
    step.folded.high = high;
    return link->out;
  }

  const Chain::Link* link_in(const std::unique_ptr<Step>& next, const FoldedStep& step) const {
    const auto* const map = as<MapStep>(next);
    return map != nullptr && suits(map->link.out, step.folded.output) ? &map->link : nullptr;
  }

  static bool suits(const Tensor& out, const Tensor& result) {
    return out.is_contiguous() && out.numel() == result.numel() && out.dtype() == result.dtype();
  }

  /// If this step is a convolution that suits, puts a `FoldedStep` in the place of the last that
  /// folds into it.
  void fold_from(std::size_t place) {
    const auto* const convolve = as<ConvolveStep>(steps_[place]);
    if (convolve == nullptr || convolve->call.unknown != Convolution::Unknown::output) return;
    const auto& [input, weight, output, bias] = convolve->call.tensors;
    const Fuser* const fuser = fuser_for(output.device());
    if (fuser == nullptr || !program_.is_constant(weight) || !is_settled(input) ||
        (bias.defined() && !program_.is_constant(bias)) || !input.is_contiguous() ||
        !fuser->folded_convolution({.plan = convolve->call.plan,
                                    .input = input,
                                    .weight = weight,
                                    .output = as_channels_last(output)}))
      return;

    auto step = std::make_unique<FoldedStep>(*fuser, convolve->call);
    for (const auto take : {&Folder::take_norm, &Folder::take_residual, &Folder::take_clamp}) {
      Tensor& result = step->folded.output;
      const std::optional<std::size_t> next = only_reader(result);
      const Tensor out = next ? (this->*take)(*step, steps_[*next]) : Tensor();
      if (!out.defined()) continue;
      result = reshaped(out, result.shape());
      step->kernel += "+" + steps_[*next]->kernel;
      steps_[std::exchange(place, *next)].reset();
    }
    steps_[place] = std::move(step);
  }

  const Tensor* twin_of(const Tensor& tensor) const {
    const auto found = twins_.find(&tensor.storage());
    return found != twins_.end() && tensor.is_contiguous() && covers_storage(tensor)
               ? &found->second
               : nullptr;
  }

  Tensor new_twin(const Tensor& tensor) {
    const Buffer& buffer = program_.add_buffer(
        Buffer::Kind::temporary, tensor.numel() * size_of(tensor.dtype()), tensor.device());
    return {buffer.stand_in, tensor.dtype(), channels_last(tensor.shape())};
  }

  void add_copy(const Tensor& from, const Tensor& to) {
    const MapInput input = from;
    laid_out_.push_back(std::make_unique<MapStep>(backend_for(to), Map::identity, to.dtype(),
                                                  std::span(&input, 1), to));
  }

  Tensor read_channels_last(const Tensor& tensor) {
    if (const Tensor* const twin = twin_of(tensor); twin && twin->shape() == tensor.shape())
      return *twin;
    Tensor twin = new_twin(tensor);
    add_copy(tensor, twin);
    return twin;
  }

  void add_with_copy(std::unique_ptr<Step> step, const Tensor& twin, const Tensor& out) {
    laid_out_.push_back(std::move(step));
    add_copy(twin, out);
    if (is_settled(out) && covers_storage(out)) twins_[&out.storage()] = twin;
  }

  bool lay_out_pool(const std::unique_ptr<Step>& step) {
    const auto* const call = as<Call<&Backend::pool>>(step);
    if (call == nullptr) return false;
    const auto& [plan, input, out, positions] = call->arguments;
    const Tensor* const twin = twin_of(input);
    if (twin == nullptr || positions.defined()) return false;

    Shape shape = twin->shape();
    if (shape.slice(2, shape.size()).numel() != plan.input_plane()) return false;
    for (int back = 1; back <= shape.size() - 2; ++back) {
      const WindowAxis& axis = plan.axes[max_window_axes - back];
      if (shape[-back] != axis.input) return false;
      shape[-back] = axis.output;
    }
    if (shape.numel() != out.numel()) return false;
    const Fuser& fuser = *fuser_for(out.device());
    const Tensor result = reshaped(out, shape);
    if (!fuser.channels_last_pool(plan, *twin, as_channels_last(result))) return false;
    const Tensor out_twin = new_twin(result);
    add_with_copy(std::make_unique<ChannelsLastPoolStep>(fuser, plan, *twin, out_twin), out_twin,
                  result);
    return true;
  }

  Program& program_;
  Steps& steps_;
  ByBuffer<Users> users_;
  Steps laid_out_;
  std::unordered_map<const Storage*, Tensor> twins_;
};

}  // namespace

void fold_convolutions(Program& program) {
  Folder(program).run();
  drop_dead_work(program);
}

}  // namespace ember::detail::compiler
