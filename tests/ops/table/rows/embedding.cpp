#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

// `padding_idx`, `scale_grad_by_freq` and `max_norm` differ from finite differences by design. The
// conformance cases cover them.

const std::vector<Input> bags{ids("n", "R"), real("R w"), offsets("B", "n")};
const std::vector<Input> weighted{ids("n", "R"), real("R w"), offsets("B", "n"), real("n")};

Variable bag(const Arguments& x, BagMode mode, bool sparse) {
  const Variable weights = x.inputs.size() > 3 ? x[3] : Variable();
  return embedding_bag(x[0], x[1], x[2],
                       {.mode = mode, .sparse = sparse, .per_sample_weights = weights});
}

const Rows embedding_rows{
    {OP(embedding(x[0], x[1])), {ids("*", "R"), real("R w")}},
    {OP(embedding(x[0], x[1], {.sparse = true})), {ids("*", "R"), real("R w")}},
    {OP(embedding_bag(x[0], x[1])), {ids("b N", "R"), real("R w")}},
    {OP(bag(x, BagMode::sum, false)), bags},
    {OP(bag(x, BagMode::mean, true)), bags},
    {OP(bag(x, BagMode::max, false)), bags},
    {OP(bag(x, BagMode::max, true)), bags},
    {OP(bag(x, BagMode::sum, true)), weighted},
    {OP(bag(x, BagMode::mean, false)), weighted},
    {OP(bag(x, BagMode::max, true)), weighted},
};

}  // namespace
}  // namespace ember::table
