#include "framework/nn/lora.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <typeinfo>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/state.hpp"
#include "framework/core/fail.hpp"
#include "framework/nn/init.hpp"
#include "framework/nn/linear.hpp"
#include "framework/nn/module/type_name.hpp"
#include "framework/nn/quantized.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/dropout.hpp"
#include "framework/ops/matmul.hpp"
#include "framework/ops/reduce.hpp"

namespace ember::nn {
namespace {

/// Stands for a module on the way to an adapted layer, so that the keys repeat the model's.
struct LoRABranch : Module {
  using Module::child;
};

/// What has the shape and the device of a layer's weight. Undefined for another kind of module, and
/// for a derived class, whose call may be any function.
Variable adaptable_weight(const Module& module) {
  if (typeid(module) == typeid(Linear)) return static_cast<const Linear&>(module).weight;
  if (typeid(module) == typeid(QuantizedLinear))
    return static_cast<const QuantizedLinear&>(module).codes;
  return {};
}

NamedModules lora_targets(Module& model, const std::vector<std::string>& targets) {
  if (targets.empty()) fail("LoRA: there are no targets");
  const auto matches = [](const std::string& path, const std::string& target) {
    return !path.empty() && (path == target || path.ends_with('.' + target));
  };
  NamedModules found;
  for (const auto& entry : model.named_modules()) {
    if (std::ranges::none_of(targets, [&](const auto& end) { return matches(entry.first, end); }))
      continue;
    if (!adaptable_weight(entry.second).defined()) {
      fail("LoRA: a target must be a Linear or a QuantizedLinear, but \"{}\" is a {}", entry.first,
           detail::type_name(entry.second));
    }
    found.push_back(entry);
  }
  for (const std::string& target : targets) {
    if (std::ranges::none_of(found,
                             [&](const auto& entry) { return matches(entry.first, target); }))
      fail("LoRA: the model has no module whose name is or ends in \"{}\"", target);
  }
  return found;
}

}  // namespace

/// One layer's pair of matrices, and the hook that adds their product to its output.
class LoRA::Adapter : public Module {
 public:
  Adapter(std::string path, Module& layer, const LoRAOptions& options,
          std::shared_ptr<const std::vector<Adapter*>> all)
      : name_(std::move(path)),
        layer_(layer),
        options_(options),
        all_(std::move(all)),
        down_(child("lora_A", factor(adaptable_weight(layer).size(1), options.r))),
        up_(child("lora_B", factor(options.r, adaptable_weight(layer).size(0)))) {
    init::zeros_(up_.weight);
    hook_ = layer.register_forward_hook(
        [this](const Module& /*layer*/, const Variables& inputs, const Variable& output) {
          return adapted(inputs[0], output);
        },
        {.prepend = true, .replayable = true});
  }
  Adapter(Adapter&&) = delete;
  ~Adapter() override { hook_.remove(); }

  void check_mergeable() const {
    if (!hook_.is_registered())
      fail("LoRA::merge: \"{}\" is merged already, or its model is destroyed", name_);
    const Variable weight = adaptable_weight(layer_);
    if (!is_floating(weight.dtype()))
      fail("LoRA::merge: \"{}\" is quantized; merge into the float model, and quantize that",
           name_);
    if (!detail::holds(all(isfinite(down_.weight))) || !detail::holds(all(isfinite(up_.weight))))
      fail("LoRA::merge: the adapter of \"{}\" holds a number that is not finite", name_);
    if (!detail::holds(any(up_.weight != 0))) warn_if_idle();
  }

  /// In float64, which Autocast leaves alone, so that the weight is rounded once. It is a new
  /// Variable, since another layer may be tied to the old one.
  void merge() {
    Variable& weight = static_cast<Linear&>(layer_).weight;
    const auto wide = [&](const Variable& x) { return x.to(weight.device()).to(DType::float64); };
    const Variable sum = wide(weight) + matmul(wide(up_.weight) * scale(), wide(down_.weight));
    weight = sum.to(weight.dtype()).requires_grad_(weight.requires_grad());
    hook_.remove();
  }

 private:
  [[nodiscard]] double scale() const { return options_.alpha / static_cast<double>(options_.r); }

  /// At least float32, since small updates would vanish in 16 bits.
  [[nodiscard]] Linear factor(std::int64_t in, std::int64_t out) const {
    const Variable weight = adaptable_weight(layer_);
    const DType dtype = weight.dtype() == DType::float64 ? DType::float64 : DType::float32;
    return {in, out, {.bias = false, .device = weight.device(), .dtype = dtype}};
  }

  [[nodiscard]] Variable adapted(const Variable& input, const Variable& output) {
    note_call();
    Variable x = input.to(down_.weight.dtype());
    if (options_.dropout > 0) x = dropout(x, {options_.dropout, layer_.is_training()});
    return (output + up_(down_(x) * scale())).to(output.dtype());
  }

  /// A model may read a layer's weight and never call it, which no hook sees. That shows when one
  /// adapter has been through a step of training, and another has not run at all.
  void note_call() {
    const std::uint64_t version = up_.weight.state().value.tensor.storage().version();
    std::call_once(first_call_, [&] { first_version_ = version; });
    was_called_ = true;
    if (version == first_version_ || has_checked_.exchange(true)) return;
    for (const Adapter* other : *all_) other->warn_if_idle();
  }

  void warn_if_idle() const {
    if (was_called_) return;
    detail::warn_once(
        "idle adapter " + name_,
        fmt::format("LoRA: the layer \"{}\" has not been called, so its adapter has had no effect; "
                    "a model that reads the layer's weight must call the layer instead",
                    name_));
  }

  std::string name_;
  Module& layer_;
  LoRAOptions options_;
  std::shared_ptr<const std::vector<Adapter*>> all_;
  Linear& down_;
  Linear& up_;
  ForwardHookHandle hook_;
  std::once_flag first_call_;
  std::uint64_t first_version_ = 0;  ///< of `up_`
  std::atomic<bool> was_called_ = false;
  std::atomic<bool> has_checked_ = false;
};

LoRA::LoRA(Module& model, const std::vector<std::string>& targets, const LoRAOptions& options)
    : adapters_(std::make_shared<std::vector<Adapter*>>()) {
  if (options.r < 1) fail("LoRA: r must be 1 or more, but is {}", options.r);
  if (!std::isfinite(options.alpha)) fail("LoRA: alpha must be finite, but is {}", options.alpha);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("LoRA: dropout must be from 0 to 1, but is {}", options.dropout);

  std::map<std::string, LoRABranch*> branches;
  // Builds a module at a dotted path, whose branches are there.
  const auto build = [&]<class Kind>(const std::string& path, auto&&... args) {
    const std::size_t dot = path.rfind('.');
    if (dot == std::string::npos) return &child<Kind>(path, args...);
    return &branches.at(path.substr(0, dot))->template child<Kind>(path.substr(dot + 1), args...);
  };
  for (const auto& [path, layer] : lora_targets(model, targets)) {
    for (auto dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
      if (const std::string above = path.substr(0, dot); !branches.contains(above))
        branches.emplace(above, build.operator()<LoRABranch>(above));
    }
    adapters_->push_back(build.operator()<Adapter>(path, path, layer, options, adapters_));
  }
  if (options.freeze) model.requires_grad_(false);
}

void LoRA::merge() {
  const NoGrad no_grad;
  for (const Adapter* adapter : *adapters_) adapter->check_mergeable();
  for (Adapter* adapter : *adapters_) adapter->merge();
}

}  // namespace ember::nn
