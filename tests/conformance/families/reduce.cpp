#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

#define OVER_DIMS(name) \
  OPERATION(#name, name(a["input"], dims(a), {.keepdim = keepdim(a), .out = a.out()}))

Dims dims(Arguments& a) { return a.get("dim", Dims()); }
bool keepdim(Arguments& a) { return a.get("keepdim", false); }
VarOptions spread(Arguments& a) {
  return {.correction = a.get("correction", 1.0), .keepdim = keepdim(a), .out = a.out()};
}
Variables both(const ValuesAndIndices& found) { return {found.values, found.indices}; }

// clang-format off
const Family reductions(Family::with_out, {
  OVER_DIMS(sum), OVER_DIMS(mean), OVER_DIMS(prod), OVER_DIMS(amax), OVER_DIMS(amin),
  OVER_DIMS(argmax), OVER_DIMS(argmin), OVER_DIMS(any), OVER_DIMS(all), OVER_DIMS(logsumexp),
  OPERATION("var", var(a["input"], dims(a), spread(a))),
  OPERATION("std", stddev(a["input"], dims(a), spread(a))),
  OPERATION("vector_norm", vector_norm(a["input"], dims(a), {.ord = a.get("ord", 2.0), .keepdim = keepdim(a), .out = a.out()})),
  OPERATION("max", both(max(a["input"], a.integer("dim"), {.keepdim = keepdim(a)}))),
  OPERATION("min", both(min(a["input"], a.integer("dim"), {.keepdim = keepdim(a)}))),
});

const Family normalisations(Family::without_out, {
  OPERATION("softmax", softmax(a["input"], a.integer("dim"))),
  OPERATION("log_softmax", log_softmax(a["input"], a.integer("dim"))),
});
// clang-format on

}  // namespace
}  // namespace conformance
