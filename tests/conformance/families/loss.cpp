#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Reduction reduction(Arguments& a) {
  using enum Reduction;
  return a.choice<Reduction>("reduction", {{"mean", mean}, {"sum", sum}, {"none", none}});
}

// clang-format off
const Family losses(Family::without_out, {
  OPERATION("cross_entropy", cross_entropy(a["input"], a["target"], {.weight = a.optional("weight"), .ignore_index = a.get("ignore_index", -100),
                                           .reduction = reduction(a), .label_smoothing = a.get("label_smoothing", 0.0)})),
  OPERATION("nll_loss", nll_loss(a["input"], a["target"], {.weight = a.optional("weight"), .ignore_index = a.get("ignore_index", -100), .reduction = reduction(a)})),
  OPERATION("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits(a["input"], a["target"],
                                           {.weight = a.optional("weight"), .reduction = reduction(a), .pos_weight = a.optional("pos_weight")})),
  OPERATION("mse_loss", mse_loss(a["input"], a["target"], {.reduction = reduction(a)})),
  OPERATION("l1_loss", l1_loss(a["input"], a["target"], {.reduction = reduction(a)})),
  OPERATION("huber_loss", huber_loss(a["input"], a["target"], {.reduction = reduction(a), .delta = a.get("delta", 1.0)})),
});
// clang-format on

}  // namespace
}  // namespace conformance
