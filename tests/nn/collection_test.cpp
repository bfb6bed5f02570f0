#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"
#include "tests/support/tables.hpp"

using namespace ember;
using namespace ember::test;

namespace {

Variable one_by_one(const nn::EmbeddingBagCollection& tables, const TableConfigs& configs,
                    const TableInputs& inputs) {
  Variables parts;
  for (std::size_t i = 0; i < configs.size(); ++i)
    parts.push_back(tables[configs[i].name](inputs.ids[i], inputs.offsets[i], inputs.weights[i]));
  return cat(parts, 1);
}

}  // namespace

TEST_CASE("a collection has the bits of its tables, and so have its gradients" *
          doctest::test_suite("threads")) {
  const RestoreSettings restore;
  set_num_threads(3);
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
      for (const std::int64_t bags : {0, 1, 3000}) {
        const TableConfigs configs = varied_tables(mode, {}, dtype);
        const nn::EmbeddingBagCollection tables(configs);
        const TableInputs inputs = TableInputs::drawn(configs, bags, 1);
        Variables leaves = tables.parameters();
        leaves.insert(leaves.end(), {inputs.weights[1], inputs.weights[3]});
        const Variable together = tables(inputs.ids, inputs.offsets, inputs.weights);
        const Variable apart = one_by_one(tables, configs, inputs);
        REQUIRE(together.shape() == Shape{bags, tables.embedding_dim()});
        CHECK((numbers(together) == numbers(apart)));

        const Variable upstream = randn_like(together.detach());
        const Variables actual = grad({together}, leaves, {.grad_outputs = {upstream}});
        const Variables expected = grad({apart}, leaves, {.grad_outputs = {upstream}});
        for (std::size_t i = 0; i < leaves.size(); ++i) {
          CHECK(actual[i].is_sparse() == (i < configs.size()));
          CHECK((numbers(actual[i]) == numbers(expected[i])));
        }
      }
    }
  }
}

TEST_CASE("a collection passes gradcheck to second order") {
  const auto options = [](BagMode mode) {
    return nn::EmbeddingBagOptions{.mode = mode, .dtype = DType::float64};
  };
  const nn::EmbeddingBagCollection tables(
      {{"a", 4, 2, options(BagMode::mean)}, {"b", 5, 3, options(BagMode::max)}});
  const auto pooled = [&](const Variables& x) {
    tables["a"].weight = x[0];
    tables["b"].weight = x[1];
    return Variables{square(tables({ints({0, 3, 3}), ints({4, 1, 2, 0}).reshape({2, 2})},
                                   {ints({0, 1}), {}}, {x[2], {}}))};
  };
  Variables inputs = tables.parameters();
  inputs.push_back(randn({3}, {.dtype = DType::float64, .requires_grad = true}));
  CHECK(gradcheck(pooled, inputs));
  CHECK(gradgradcheck(pooled, inputs));
}

TEST_CASE("a collection takes 2-D ids, int32 ids, closed offsets and frozen tables") {
  const nn::EmbeddingBagCollection tables(
      {{"rows", 4, 1, {.mode = BagMode::sum}},
       {"closed", 4, 1, {.mode = BagMode::sum, .include_last_offset = true}}});
  for (const Variable& weight : tables.parameters()) weight.detach().copy_(arange(4).unsqueeze(1));
  tables["rows"].weight.requires_grad_(false);
  const Variable pooled = tables(
      {ints({1, 2, 3, 3}).reshape({2, 2}), ints({2, 3}).to(DType::int32)}, {{}, ints({0, 0, 2})});
  CHECK(numbers(pooled) == Numbers{3, 0, 6, 5});
  pooled.sum().backward();
  CHECK(!tables["rows"].weight.grad().defined());
  CHECK(numbers(tables["closed"].weight.grad()) == Numbers{0, 0, 1, 1});
}

TEST_CASE("a collection's errors name the table, and leave every table as it was") {
  const nn::EmbeddingBagCollection tables({{"user", 10, 2, {.max_norm = 0.01}}, {"tags", 5, 3}});
  const Numbers before = numbers(tables["user"].weight);
  const Variable two = ints({0, 1});
  CHECK_REFUSED(tables({two, ints({0, 5})}, {two, two}),
                "table \"tags\": index 5 at position 1 is outside a table of 5 rows");
  CHECK_REFUSED(tables({two, two}, {two, ints({1, 1})}), "table \"tags\": offsets must start at 0");
  CHECK_REFUSED(tables({two, two}, {two, ints({0, 3})}), "table \"tags\": offsets must ascend");
  CHECK_REFUSED(tables({two, two}, {two, ints({0})}), "table \"tags\": it is given 1 bags");
  CHECK_REFUSED(tables({two, two}, {two, two}, {{}, ones({3})}),
                "table \"tags\": per_sample_weights");
  CHECK_REFUSED(tables({two, ones({2})}, {two, two}), "table \"tags\": ids must be int64");
  CHECK_REFUSED(tables({two, {}}, {two, two}), "table \"tags\"");
  CHECK_REFUSED(tables({two, two}), "table \"user\": expected 1-D ids with 1-D offsets");
  CHECK_REFUSED(tables({two}, {two}), "expected ids for each of 2 tables");
  CHECK(numbers(tables["user"].weight) == before);
  CHECK_REFUSED(tables["absent"], "absent");

  const auto make = [](const TableConfigs& configs) { return nn::EmbeddingBagCollection(configs); };
  CHECK_REFUSED(make({}), "no tables");
  CHECK_REFUSED(make({{"a", 2, 2}, {"a", 2, 2}}), "\"a\" is registered twice");
  CHECK_REFUSED(make({{"a", -2, 2}}), "table \"a\"");
  CHECK_REFUSED(make({{"a", 2, 2, {.padding_idx = 2}}}), "table \"a\": padding_idx");
  CHECK_REFUSED(make({{"a", 2, 2}, {"b", 2, 2, {.dtype = DType::float64}}}),
                "table \"b\": it is float64");
}
