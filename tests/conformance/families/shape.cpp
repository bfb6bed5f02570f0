#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

// clang-format off
const Family views(Family::without_out, {
  OPERATION("reshape", reshape(a["input"], a.get<Shape>("shape"))),
  OPERATION("permute", permute(a["input"], a.get<Dims>("dims"))),
  OPERATION("transpose", transpose(a["input"], a.integer("dim0"), a.integer("dim1"))),
  OPERATION("squeeze", a.has("dim") ? squeeze(a["input"], a.integer("dim")) : squeeze(a["input"])),
  OPERATION("unsqueeze", unsqueeze(a["input"], a.integer("dim"))),
  OPERATION("flatten", flatten(a["input"], a.get("start_dim", 0), a.get("end_dim", -1))),
  OPERATION("expand", expand(a["input"], a.get<Shape>("shape"))),
  OPERATION("narrow", narrow(a["input"], a.integer("dim"), a.integer("start"), a.integer("length"))),
  OPERATION("select", select(a["input"], a.integer("dim"), a.integer("index"))),
  OPERATION("slice", slice(a["input"], a.get("dim", 0), a.get<std::int64_t>("start", 0), a.get("end", INT64_MAX), a.get("step", 1))),
  OPERATION("cat", cat(a.get<Variables>("tensors"), a.get("dim", 0))),
  OPERATION("stack", stack(a.get<Variables>("tensors"), a.get("dim", 0))),
  OPERATION("split", split(a["input"], a.get<std::vector<std::int64_t>>("sizes"), a.get("dim", 0))),
  OPERATION("chunk", chunk(a["input"], a.integer("chunks"), a.get("dim", 0))),
  OPERATION("index_select", index_select(a["input"], a.integer("dim"), a["index"])),
  OPERATION("index_add", index_add(a["input"], a.integer("dim"), a["index"], a["source"], {.alpha = a.get<Scalar>("alpha", 1)})),
  OPERATION("gather", gather(a["input"], a.integer("dim"), a["index"])),
  OPERATION("scatter", a.is_tensor("src") ? scatter(a["input"], a.integer("dim"), a["index"], a["src"]) : scatter(a["input"], a.integer("dim"), a["index"], a.get<Scalar>("src"))),
  OPERATION("scatter_add", scatter_add(a["input"], a.integer("dim"), a["index"], a["src"])),
  OPERATION("one_hot", one_hot(a["input"], a.get("num_classes", -1))),
});
// clang-format on

}  // namespace
}  // namespace conformance
