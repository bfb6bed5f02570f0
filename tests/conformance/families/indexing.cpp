#include <sstream>

#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

using IndexList = std::vector<std::int64_t>;

/// In "subscripts", each "index" stands for the next of "indices".
Selection indexed_by_several(const Variable& x, Arguments& a) {
  const auto indices = a.get<Variables>("indices");
  std::size_t used = 0;
  std::vector<Subscript> subscripts;
  std::istringstream words(a.get<std::string>("subscripts"));
  for (std::string word; words >> word;) {
    subscripts.push_back(word == "index"  ? Subscript(indices.at(used++))
                         : word == ":"    ? Subscript(Slice())
                         : word == "1:"   ? Subscript(Slice(1))
                         : word == "..."  ? Subscript(Ellipsis)
                         : word == "None" ? Subscript(NewAxis)
                                          : Subscript(std::stoll(word)));
  }
  return {x, subscripts};
}

Variable assigned_by_several(Arguments& a) {
  Variable x = a["input"].clone();
  if (a.get("adding", false)) {
    indexed_by_several(x, a) += a["value"];
  } else {
    indexed_by_several(x, a) = a["value"];
  }
  return x;
}

Variable reduced_by_scatter(Arguments& a) {
  const auto reduce = a.choice<ScatterReduction>("reduce", {{"sum", ScatterReduction::sum},
                                                            {"prod", ScatterReduction::prod},
                                                            {"mean", ScatterReduction::mean},
                                                            {"amax", ScatterReduction::amax},
                                                            {"amin", ScatterReduction::amin}});
  return scatter_reduce(a["input"], a.integer("dim"), a["index"], a["src"], reduce,
                        {.include_self = a.get("include_self", true)});
}

Variable reduced_by_segment(Arguments& a) {
  const auto reduce = a.choice<SegmentReduction>("reduce", {{"sum", SegmentReduction::sum},
                                                            {"mean", SegmentReduction::mean},
                                                            {"max", SegmentReduction::max},
                                                            {"min", SegmentReduction::min},
                                                            {"prod", SegmentReduction::prod}});
  return segment_reduce(a[a.has("data") ? "data" : "input"], reduce,
                        {a.optional("lengths"), a.optional("offsets"), a.get("axis", 0),
                         a.get("unsafe", false), a.maybe<Scalar>("initial")});
}

Variable interleaved(Arguments& a) {
  if (!a.has("repeats")) return repeat_interleave(a["input"]);
  const auto dim = a.maybe<std::int64_t>("dim");
  const RepeatInterleaveOptions options{a.maybe<std::int64_t>("output_size")};
  return a.is_tensor("repeats") ? repeat_interleave(a["input"], a["repeats"], dim, options)
                                : repeat_interleave(a["input"], a.integer("repeats"), dim, options);
}

Variable searched(Arguments& a) {
  SearchsortedOptions options{.out_int32 = a.get("out_int32", false),
                              .right = a.get("right", false),
                              .sorter = a.optional("sorter")};
  if (a.has("side")) {
    options.side =
        a.choice<SearchSide>("side", {{"left", SearchSide::left}, {"right", SearchSide::right}});
  }
  return searchsorted(a["sorted_sequence"], a.operand("input"), options);
}

Variables consecutive_runs(Arguments& a) {
  const auto [values, inverse, counts] =
      unique_consecutive_all(a["input"], {.dim = a.maybe<std::int64_t>("dim")});
  Variables results{values};
  if (a.get("return_inverse", false)) results.push_back(inverse);
  if (a.get("return_counts", false)) results.push_back(counts);
  return results;
}

Variables grids(Arguments& a) {
  const auto indexing =
      a.choice<GridIndexing>("indexing", {{"ij", GridIndexing::ij}, {"xy", GridIndexing::xy}});
  return meshgrid(a.get<Variables>("tensors"), {indexing});
}

Variables split_at(Arguments& a) {
  const std::int64_t dim = a.get("dim", 0);
  if (a.has("sections")) return tensor_split(a["input"], a.integer("sections"), dim);
  if (a.has("indices")) return tensor_split(a["input"], a.get<IndexList>("indices"), dim);
  return tensor_split(a["input"], a["tensor_indices_or_sections"], dim);
}

// clang-format off
const Family indexing(Family::without_out, {
  OPERATION("index_several", indexed_by_several(a["input"], a)),
  OPERATION("index_put_several", assigned_by_several(a)),
  OPERATION("scatter_reduce", reduced_by_scatter(a)),
  OPERATION("segment_reduce", reduced_by_segment(a)),
  OPERATION("repeat_interleave", interleaved(a)),
  OPERATION("masked_scatter", masked_scatter(a["input"], a["mask"], a["source"])),
  OPERATION("masked_select", masked_select(a["input"], a["mask"])),
  OPERATION("take_along_dim", take_along_dim(a["input"], a["indices"], a.maybe<std::int64_t>("dim"))),
  OPERATION("searchsorted", searched(a)),
  OPERATION("bucketize", bucketize(a.operand("input"), a["boundaries"], {a.get("out_int32", false), a.get("right", false)})),
  OPERATION("bincount", bincount(a["input"], {a.optional("weights"), a.get("minlength", 0)})),
  OPERATION("histc", histc(a["input"], {a.get("bins", 100), a.get("min", 0.0), a.get("max", 0.0)})),
  OPERATION("unique_consecutive", consecutive_runs(a)),
  OPERATION("meshgrid", grids(a)),
  OPERATION("unfold", unfold(a["input"], a.integer("dimension"), a.integer("size"), a.integer("step"))),
  OPERATION("tile", tile(a["input"], a.get<Shape>("dims"))),
  OPERATION("unflatten", unflatten(a["input"], a.integer("dim"), a.get<Shape>("sizes"))),
  OPERATION("movedim", movedim(a["input"], a.get<Dims>("source"), a.get<Dims>("destination"))),
  OPERATION("tensor_split", split_at(a)),
  OPERATION("diag", diag(a["input"], a.get("diagonal", 0))),
  OPERATION("diag_embed", diag_embed(a["input"], a.get("offset", 0), a.get("dim1", -2), a.get("dim2", -1))),
  OPERATION("tril_indices", tril_indices(a.integer("row"), a.integer("col"), a.get("offset", 0), {.device = a["like"].device()})),
  OPERATION("triu_indices", triu_indices(a.integer("row"), a.integer("col"), a.get("offset", 0), {.device = a["like"].device()})),
});
// clang-format on

}  // namespace
}  // namespace conformance
