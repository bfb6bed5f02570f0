#include <sstream>

#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Slice slice_of(const std::string& text) {
  std::istringstream fields(text);
  const auto next = [&]() -> std::optional<std::int64_t> {
    std::string field;
    std::getline(fields, field, ':');
    return field.empty() ? std::nullopt : std::optional(std::stoll(field));
  };
  return Slice{next(), next(), next().value_or(1)};
}

Subscript subscript_of(const std::string& word, Arguments& a) {
  if (word == "index") return a["index"];
  if (word == "...") return Ellipsis;
  if (word == "None") return NewAxis;
  if (word.find(':') != std::string::npos) return slice_of(word);
  return std::stoll(word);
}

TensorOptions like(Arguments& a) { return {a["like"].dtype(), a["like"].device()}; }

Selection selected(const Variable& x, Arguments& a) {
  std::vector<Subscript> subscripts;
  std::istringstream words(a.get<std::string>("subscripts"));
  for (std::string word; words >> word;) subscripts.push_back(subscript_of(word, a));
  return {x, subscripts};
}

Variable assigned(Arguments& a) {
  Variable x = a["input"].clone();
  if (a.get("adding", false)) {
    selected(x, a) += a.operand("value");
  } else if (a.is_tensor("value")) {
    selected(x, a) = a["value"];
  } else {
    selected(x, a) = a.get<Scalar>("value");
  }
  return x;
}

Variable padded(Arguments& a) {
  using enum PadMode;
  const auto mode = a.choice<PadMode>("mode", {{"constant", constant},
                                               {"reflect", reflect},
                                               {"replicate", replicate},
                                               {"circular", circular}});
  return pad(a["input"], a.get<std::vector<std::int64_t>>("pad"),
             {.mode = mode, .value = a.get<Scalar>("value", 0)});
}

Variables distinct(Arguments& a) {
  const UniqueOptions options{.dim = a.maybe<std::int64_t>("dim")};
  const auto [values, inverse, counts] = unique_all(a["input"], options);
  return {values, inverse, counts};
}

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
  OPERATION("unbind", unbind(a["input"], a.get("dim", 0))),
  OPERATION("diagonal", diagonal(a["input"], a.get("offset", 0), a.get("dim1", 0), a.get("dim2", 1))),
  OPERATION("flip", flip(a["input"], a.get<Dims>("dims"))),
  OPERATION("roll", roll(a["input"], a.get<Dims>("shifts"), a.get("dims", Dims{}))),
  OPERATION("repeat", repeat(a["input"], a.get<Shape>("repeats"))),
  OPERATION("tril", tril(a["input"], a.get("diagonal", 0))),
  OPERATION("triu", triu(a["input"], a.get("diagonal", 0))),
  OPERATION("pad", padded(a)),
  OPERATION("arange", arange(a.get<Scalar>("start"), a.get<Scalar>("end"), a.get<Scalar>("step"), like(a))),
  OPERATION("linspace", linspace(a.get<double>("start"), a.get<double>("end"), a.integer("steps"), like(a))),
  OPERATION("eye", eye(a.integer("n"), a.integer("m"), like(a))),
  OPERATION("nonzero", nonzero(a["input"])),
  OPERATION("unique", distinct(a)),
  OPERATION("index", selected(a["input"], a)),
  OPERATION("index_put", assigned(a)),
});
// clang-format on

}  // namespace
}  // namespace conformance
