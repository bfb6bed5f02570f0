#include "framework/compile/passes/chain_step.hpp"
#include "framework/compile/passes/dataflow.hpp"
#include "framework/compile/passes/passes.hpp"

namespace ember::detail::compiler {
namespace {

using MatmulStep = Call<&Backend::matmul>;

/// An epilogue runs on short rows, which makes each link dearer than in a chain of its own.
constexpr std::size_t longest_epilogue = 8;
/// In backward, the weight's gradient and the bias's come between a product and its reader.
constexpr std::size_t farthest_product = 3;

/// A product or a convolution, and the chain that finishes its result, if any.
class ProductStep final : public Step {
 public:
  ProductStep(const Fuser& fuser, std::unique_ptr<Step> product, bool has_constant_weight)
      : Step(product->kernel), fuser_(fuser), product_(std::move(product)) {
    operation = product_->operation;
    packs = has_constant_weight;
  }

  void follow_with(std::unique_ptr<Step> chain) {
    kernel += "+" + chain->kernel;
    operation.clear();
    chain_ = std::move(chain);
  }

  void visit(OperandVisitor& visitor) override {
    product_->visit(visitor);
    if (chain_) chain_->visit(visitor);
  }

  void prepare() override {
    const auto epilogue = chain_ ? fuser_.epilogue(as<ChainStep>(chain_)->chain) : nullptr;
    if (const auto* const matmul = as<MatmulStep>(product_)) {
      const auto& [a, b, bias, out] = matmul->arguments;
      prepared_ = fuser_.product({a, b, bias, out, packs, epilogue});
    } else {
      const FusedConvolution& call = as<ConvolveStep>(product_)->call;
      prepared_ = fuser_.convolution({call.plan, call.unknown, call.tensors, packs, epilogue});
    }
    runs_chain_ = chain_ && !(prepared_ && epilogue);
    if (runs_chain_) chain_->prepare();
  }

  void pack() override {
    if (prepared_) prepared_->pack();
  }
  std::int64_t packed_bytes() const override { return prepared_ ? prepared_->packed_bytes() : 0; }

  bool run() override {
    prepared_ ? prepared_->run() : (void)product_->run();
    return !runs_chain_ || chain_->run();
  }

 private:
  const Fuser& fuser_;
  std::unique_ptr<Step> product_;
  std::unique_ptr<Step> chain_;
  std::unique_ptr<PreparedKernel> prepared_;
  bool runs_chain_ = false;
};

/// A `ProductStep` in the place of a step that can be one, or else the step itself.
std::unique_ptr<Step> wrapped(std::unique_ptr<Step> step, const Program& program) {
  const Tensor* weight = nullptr;
  if (const auto* const matmul = as<MatmulStep>(step)) weight = &std::get<1>(matmul->arguments);
  const auto* const convolve = as<ConvolveStep>(step);
  if (convolve && convolve->call.unknown != Convolution::Unknown::weight)
    weight = &convolve->call.tensors.weight;
  // A GPU's products are its libraries', which take no epilogue of ours and no packed weight.
  if (weight == nullptr || !weight->device().is_cpu()) return step;
  return std::make_unique<ProductStep>(*fuser_for(weight->device()), std::move(step),
                                       program.is_constant(*weight));
}

/// Whether the chain goes through the product's result element by element, and writes nothing else
/// that the product uses.
bool finishes(std::span<const Use> chain, std::int64_t numel, std::span<const Use> product) {
  const Use& result = product.back();
  Footprint operands;
  operands.add(product.first(product.size() - 1));
  const auto is_result = [&](const Use& use) { return use.buffer == result.buffer; };
  const auto is_in_step = [&](const Use& use) {
    return !is_result(use) || is_same_run(*use.tensor, *result.tensor);
  };
  return result.tensor->numel() == numel && std::ranges::any_of(chain, is_result) &&
         std::ranges::all_of(chain, is_in_step) && !operands.conflicts_with(chain);
}

}  // namespace

void fuse_products(Program& program) {
  Steps& steps = program.steps;
  std::vector<bool> is_open(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i] = wrapped(std::move(steps[i]), program);
    is_open[i] = as<ProductStep>(steps[i]) != nullptr;
    const auto* const chain = as<ChainStep>(steps[i]);
    if (!chain || !chain->chain.sums.empty() || chain->chain.links.size() > longest_epilogue)
      continue;

    // The product moves down to the chain.
    const std::vector<Use> chain_uses = program.uses(*steps[i]);
    Footprint between;
    for (std::size_t p = i; p-- > i - std::min(i, farthest_product);) {
      if (!steps[p]) continue;
      const std::vector<Use> uses = program.uses(*steps[p]);
      if (is_open[p] && !between.conflicts_with(uses) &&
          finishes(chain_uses, chain->chain.numel, uses)) {
        as<ProductStep>(steps[p])->follow_with(std::move(steps[i]));
        steps[i] = std::move(steps[p]);
        break;
      }
      between.add(uses);
    }
  }
  std::erase(steps, nullptr);
}

}  // namespace ember::detail::compiler
