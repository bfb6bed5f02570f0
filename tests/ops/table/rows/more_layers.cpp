#include <memory>

#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

/// For sequences that take turns to be whole and to lack `step` of their `extent`.
Variable ragged(const Variable& log_probs, std::int64_t extent, std::int64_t step) {
  return extent - step * remainder(arange(log_probs.size(1), {.device = log_probs.device()}), 2);
}

Variable as_signs(const Variable& bools) { return where(bools, 1, -1); }

std::unique_ptr<Generator> same_draws() { return std::make_unique<Generator>(3); }

const std::vector<Input> image_and_grid{real("n c 3 4"), between(-1.5, 1.5, "n h w 2")};

const Rows more_layers_rows{
    {OP(ctc_loss(x[0], x[1] + 1, ragged(x[0], 6, 1), ragged(x[0], 3, 2))),
     {between(-2, -0.5, "6 n 4"), ids("n 3", "3")}},
    {OP(ctc_loss(x[0], x[1] + 1, ragged(x[0], 3, 1), ragged(x[0], 3, 2),
                 {.reduction = Reduction::none, .zero_infinity = true})),
     {between(-2, -0.5, "3 n 3"), ids("n 3", "2")}},
    // A large eps keeps the distance of a Variable from itself away from the norm's kink.
    {OP(triplet_margin_loss(x[0], x[1], x[2], {.margin = 4, .eps = 0.5})),
     {real("n 4"), real("n 4"), real("n 4")}},
    {OP(triplet_margin_loss(
         x[0], x[1], x[2],
         {.margin = 20, .p = 3, .eps = 0.5, .swap = true, .reduction = Reduction::none})),
     {real("n K"), real("n K"), real("1 K")}},
    {OP(margin_ranking_loss(x[0], x[1], as_signs(x[2]), {.margin = 0.25})),
     {real("*"), real("*"), mask("*")}},
    {OP(cosine_embedding_loss(x[0], x[1], as_signs(x[2]),
                              {.margin = -0.25, .reduction = Reduction::none})),
     {real("n 4"), real("n 4"), mask("n")}},
    {OP(grid_sample(x[0], x[1])), image_and_grid},
    {OP(grid_sample(x[0], x[1],
                    {.padding_mode = GridSamplePadding::border, .align_corners = true})),
     image_and_grid},
    {OP(grid_sample(x[0], x[1], {.padding_mode = GridSamplePadding::reflection})), image_and_grid},
    {OP(grid_sample(x[0], x[1], {.mode = GridSampleMode::nearest})), image_and_grid},
    {OP(pixel_shuffle(x[0], 2)), {real("n 8 h w")}},
    {OP(pixel_unshuffle(x[0], 2)), {real("* c 4 2")}},
    // The noise depends on the dtype, so it is always drawn in one.
    {OP(gumbel_softmax(x[0].to(DType::float64), {.tau = 2, .generator = same_draws().get()})
            .to(x[0].dtype())),
     {real("*")}},
    {OP(dropout2d(x[0], {.p = 0.25, .generator = same_draws().get()})), {real("n c h w")}},
};

}  // namespace
}  // namespace ember::table
