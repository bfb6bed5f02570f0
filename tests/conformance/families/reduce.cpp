#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

#define OVER_DIMS(name) \
  OPERATION(#name, name(a["input"], dims(a), {.keepdim = keepdim(a), .out = a.out()}))

Dims dims(Arguments& a) { return a.get("dim", Dims()); }
std::int64_t dim_or(Arguments& a, std::int64_t fallback) { return a.get("dim", fallback); }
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
  OPERATION("softmax", softmax(a["input"], a.integer("dim"), {.out = a.out()})),
  OPERATION("log_softmax", log_softmax(a["input"], a.integer("dim"), {.out = a.out()})),
  OPERATION("cumsum", cumsum(a["input"], a.integer("dim"), {.out = a.out()})),
  OPERATION("sort", both(sort(a["input"], dim_or(a, -1), {.descending = a.get("descending", false)}))),
  OPERATION("argsort", argsort(a["input"], dim_or(a, -1), {.descending = a.get("descending", false), .out = a.out()})),
  OPERATION("topk", both(topk(a["input"], a.integer("k"), dim_or(a, -1), {.largest = a.get("largest", true)}))),
  OPERATION("outer", outer(a["input"], a["other"], {.out = a.out()})),
  OPERATION("normalize", normalize(a["input"], {.p = a.get("p", 2.0), .dim = dim_or(a, 1), .eps = a.get("eps", 1e-12), .out = a.out()})),
});

const Family similarities(Family::without_out, {
  OPERATION("cosine_similarity", cosine_similarity(a["input"], a["other"], {.dim = dim_or(a, 1), .eps = a.get("eps", 1e-8)})),
});
// clang-format on

}  // namespace
}  // namespace conformance
