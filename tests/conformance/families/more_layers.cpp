#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {
namespace more_layers {

using namespace ember;

Reduction reduction_of(Arguments& a) {
  using enum Reduction;
  return a.choice<Reduction>("reduction", {{"mean", mean}, {"sum", sum}, {"none", none}});
}

GridSampleOptions sampling(Arguments& a) {
  using Mode = GridSampleMode;
  using Padding = GridSamplePadding;
  return {a.choice<Mode>("mode", {{"bilinear", Mode::bilinear}, {"nearest", Mode::nearest}}),
          a.choice<Padding>("padding_mode", {{"zeros", Padding::zeros},
                                             {"border", Padding::border},
                                             {"reflection", Padding::reflection}}),
          a.get("align_corners", false)};
}

/// A tensor or a list.
Variable lengths(Arguments& a, const std::string& name) {
  return a.is_tensor(name) ? a[name] : from_values(a.get<std::vector<std::int64_t>>(name));
}

/// A cell with the case's parameters, through which their gradients then flow.
template <class Cell>
Cell cell_of(Arguments& a) {
  Cell cell(a["weight_ih"].size(1), a["weight_hh"].size(1), {.bias = a.has("bias_ih")});
  cell.weight_ih = a["weight_ih"];
  cell.weight_hh = a["weight_hh"];
  cell.bias_ih = a.optional("bias_ih");
  cell.bias_hh = a.optional("bias_hh");
  return cell;
}

Variables lstm_cell(Arguments& a) {
  const auto [h, c] = cell_of<nn::LSTMCell>(a)(a["input"], {a.optional("h"), a.optional("c")});
  return {h, c};
}

// clang-format off
const Family family(Family::without_out, {
  OPERATION("ctc_loss", ctc_loss(a["input"], a["targets"], lengths(a, "input_lengths"), lengths(a, "target_lengths"),
                                 {a.get("blank", 0), reduction_of(a), a.get("zero_infinity", false)})),
  OPERATION("triplet_margin_loss", triplet_margin_loss(a["input"], a["positive"], a["negative"],
                                 {a.get("margin", 1.0), a.get("p", 2.0), a.get("eps", 1e-6), a.get("swap", false), reduction_of(a)})),
  OPERATION("margin_ranking_loss", margin_ranking_loss(a["input"], a["other"], a["target"], {a.get("margin", 0.0), reduction_of(a)})),
  OPERATION("cosine_embedding_loss", cosine_embedding_loss(a["input"], a["other"], a["target"], {a.get("margin", 0.0), reduction_of(a)})),
  OPERATION("grid_sample", grid_sample(a["input"], a["grid"], sampling(a))),
  OPERATION("pixel_shuffle", pixel_shuffle(a["input"], a.integer("upscale_factor"))),
  OPERATION("pixel_unshuffle", pixel_unshuffle(a["input"], a.integer("downscale_factor"))),
  OPERATION("LSTMCell", lstm_cell(a)),
  OPERATION("GRUCell", cell_of<nn::GRUCell>(a)(a["input"], a.optional("h"))),
});
// clang-format on

}  // namespace more_layers
}  // namespace
}  // namespace conformance
