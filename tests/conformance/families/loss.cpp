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
});
// clang-format on

}  // namespace
}  // namespace conformance
