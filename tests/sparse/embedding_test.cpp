#include <algorithm>
#include <array>
#include <functional>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

Variable new_table() {
  manual_seed(2);
  return randn({6, 3}, {.dtype = DType::float64, .requires_grad = true});
}

}  // namespace

TEST_CASE("an all-padding embedding, a bag and a gather reach one table in every order") {
  using Use = std::function<Variable(const Variable&, bool)>;
  const std::array<Use, 3> uses{
      [](const Variable& table, bool sparse) {
        return embedding(ints({0, 0}), table, {.padding_idx = 0, .sparse = sparse});
      },
      [](const Variable& table, bool sparse) {
        return embedding_bag(ints({4, 1, 4}), table, ints({0, 2}),
                             {.mode = BagMode::max, .sparse = sparse});
      },
      [](const Variable& table, bool sparse) {
        return gather(table, 0, from_values<std::int64_t>({4, 2, 4, 5}, {2, 2}),
                      {.sparse_grad = sparse});
      }};
  const Variable dense = new_table();
  for (const Use& use : uses) square(use(dense, false)).sum().backward();

  std::array order{0, 1, 2};
  do {
    const Variable in_turn = new_table();
    const Variable at_once = new_table();
    Variables losses;
    for (const int which : order) {
      square(uses[which](in_turn, true)).sum().backward();
      losses.push_back(square(uses[which](at_once, true)).sum());
    }
    backward(losses);
    for (const Variable& gradient : {in_turn.grad(), at_once.grad()}) {
      CHECK(gradient.sparse_dim() == 2);
      assert_close(to_dense(gradient), dense.grad());
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("a table that is looked up twice, tied, viewed or cast gets its dense twin's gradient") {
  const auto gradient = [](bool sparse, int variant) {
    const Variable table = new_table();
    const Variable seen = variant == 1   ? table.slice(0, 1).t().t()
                          : variant == 2 ? table.to(DType::float32)
                                         : table;
    Variable y = embedding(ints({1, 3, 1}), seen, {.sparse = sparse}) *
                 embedding(ints({3, 3, 0}), seen, {.sparse = sparse});
    if (variant == 3) y = linear(y, table);
    square(y).sum().backward();
    CHECK(table.grad().is_sparse() == (sparse && (variant == 0 || variant == 2)));
    return to_dense(table.grad());
  };
  for (int variant = 0; variant < 4; ++variant)
    assert_close(gradient(true, variant), gradient(false, variant));
}

TEST_CASE("create_graph gives the same gradient as the fused kernel, for every option") {
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    const Variable table = new_table();
    const Variable scales = randn({7}, {.dtype = DType::float64, .requires_grad = true});
    const Variable loss =
        square(embedding_bag(ints({1, 5, 1, 2, 5, 1, 3}), table, ints({0, 0, 3, 4}),
                             {.scale_grad_by_freq = true,
                              .mode = mode,
                              .sparse = true,
                              .per_sample_weights = scales,
                              .padding_idx = -4}))
            .sum();
    const Variables twin = grad(loss, {table, scales}, {.create_graph = true});
    const Variables fused = grad(loss, {table, scales});
    CHECK(numbers(indices(twin[0])) == Numbers{1, 3, 5});
    assert_close(to_dense(twin[0]), to_dense(fused[0]));
    assert_close(twin[1], fused[1]);
  }
}

TEST_CASE("a bad id or offset is refused before max_norm changes any weight") {
  const Variable table = new_table();
  const Numbers before = numbers(table);
  CHECK_REFUSED(embedding(ints({1, 6}), table, {.max_norm = 0.1}), "index 6 at position 1");
  CHECK_REFUSED(embedding_bag(ints({1, 2}), table, ints({0, 3}), {.max_norm = 0.1}),
                "offset 3 at position 1");
  CHECK_REFUSED(embedding_bag(ints({1, 2}), table, ints({1}), {.max_norm = 0.1}),
                "offset 1 at position 0");
  CHECK_REFUSED(embedding(ints({1}), table, {.max_norm = -1}), "max_norm must be 0 or more");
  CHECK(numbers(table) == before);
}

TEST_CASE("the winners of a max are stored only when a gradient is wanted") {
  const Variable table = randn({50, 64}, {.requires_grad = true});
  const Variable ids = randint(0, 50, {1000, 4});
  const auto bytes_kept = [&](BagMode mode, bool training) {
    const EnableGrad recording(training);
    reset_peak_memory();
    const std::int64_t before = memory_stats().bytes_in_use;
    (void)embedding_bag(ids, table, {}, {.mode = mode});
    return memory_stats().peak_bytes_in_use - before;
  };
  constexpr std::int64_t result = 1000 * 64 * 4;
  CHECK(bytes_kept(BagMode::max, true) > 2 * result);
  CHECK(bytes_kept(BagMode::max, false) < result * 11 / 10);
  CHECK(bytes_kept(BagMode::sum, true) < result * 11 / 10);
}

TEST_CASE("from_pretrained shares its table, and freezes it unless told otherwise") {
  const Variable table = new_table().detach();
  const auto frozen = nn::Embedding::from_pretrained(table);
  CHECK_FALSE(frozen(ints({1})).requires_grad());
  const auto bags = nn::EmbeddingBag::from_pretrained(table, nn::Freeze::no,
                                                      {.mode = BagMode::sum, .padding_idx = 0});
  CHECK(numbers(bags(ints({0, 2}), ints({0}))) == numbers(table[2]));
  CHECK(bags.weight.requires_grad());
  CHECK_FALSE(table.requires_grad());
  CHECK_REFUSED(nn::Embedding::from_pretrained(table[0]),
                "Embedding: weight must be a float table");
}

TEST_CASE("with scale_grad_by_freq, the gradient's own derivative is scaled too") {
  const Variable table = ones({2, 1}, {DType::float64}).requires_grad_();
  const auto gradient = [&](const Variable& upstream) {
    const Variable rows = embedding(ints({0, 0, 1}), table, {.scale_grad_by_freq = true});
    return grad(rows, {table}, {.grad_outputs = {upstream}, .create_graph = true})[0];
  };
  const Variable upstream = from_values({1.0, 2.0, 3.0}, {3, 1}).requires_grad_();
  CHECK(numbers(gradient(upstream)) == Numbers{1.5, 3});
  // It is linear, so the differences are exact. PyTorch gives 1, 1, 1.
  CHECK(numbers(grad(gradient(upstream).sum(), {upstream})[0]) == Numbers{0.5, 0.5, 1});
  CHECK((gradient(upstream + eye(3, {DType::float64}).narrow(1, 0, 1)) - gradient(upstream))
            .sum()
            .item() == 0.5);
}
