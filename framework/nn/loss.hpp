#pragma once

// The losses as modules. Each takes its function's options.

#include <utility>

#include "framework/nn/module.hpp"
#include "framework/ops/ctc.hpp"
#include "framework/ops/loss.hpp"

namespace ember::detail {

/// A module that calls `function(input, target, more..., options)`. The weights among the options
/// are its buffers, so they follow `to`.
template <auto function, class Options, class... More>
class Loss : public HookedLayer {
 public:
  Loss() = default;
  explicit Loss(Options options) : options_(std::move(options)) {
    if constexpr (requires { options_.weight; }) keep("weight", options_.weight);
    if constexpr (requires { options_.pos_weight; }) keep("pos_weight", options_.pos_weight);
  }

  [[nodiscard]] Variable operator()(const Variable& input, const Variable& target,
                                    const More&... more) const {
    const auto forward = [&](const auto&... inputs) { return function(inputs..., options_); };
    return with_hooks(forward, input, target, more...);
  }

 private:
  /// A handle of its own, so that `to` leaves the caller's Variable as it is.
  void keep(const char* name, Variable& weight) {
    if (weight.defined()) weight = buffer(name, weight.requires_grad() ? weight : weight.detach());
  }

  Options options_;
};

}  // namespace ember::detail

namespace ember::nn {

// clang-format off
struct CrossEntropyLoss : detail::Loss<cross_entropy, CrossEntropyOptions> { using Loss::Loss; };
struct NLLLoss : detail::Loss<nll_loss, NllLossOptions> { using Loss::Loss; };
struct BCEWithLogitsLoss : detail::Loss<binary_cross_entropy_with_logits, BinaryCrossEntropyWithLogitsOptions> { using Loss::Loss; };
struct BCELoss : detail::Loss<binary_cross_entropy, BinaryCrossEntropyOptions> { using Loss::Loss; };
struct MSELoss : detail::Loss<mse_loss, LossOptions> { using Loss::Loss; };
struct L1Loss : detail::Loss<l1_loss, LossOptions> { using Loss::Loss; };
struct HuberLoss : detail::Loss<huber_loss, HuberLossOptions> { using Loss::Loss; };
struct SmoothL1Loss : detail::Loss<smooth_l1_loss, SmoothL1LossOptions> { using Loss::Loss; };
struct KLDivLoss : detail::Loss<kl_div, KlDivOptions> { using Loss::Loss; };
struct TripletMarginLoss : detail::Loss<triplet_margin_loss, TripletMarginLossOptions, Variable> { using Loss::Loss; };
struct MarginRankingLoss : detail::Loss<margin_ranking_loss, MarginLossOptions, Variable> { using Loss::Loss; };
struct CosineEmbeddingLoss : detail::Loss<cosine_embedding_loss, MarginLossOptions, Variable> { using Loss::Loss; };
struct CTCLoss : detail::Loss<ctc_loss, CtcLossOptions, Variable, Variable> { using Loss::Loss; };
// clang-format on

}  // namespace ember::nn
