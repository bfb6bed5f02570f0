#include <algorithm>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a TensorDataset gives rows, alone or in batches") {
  const data::TensorDataset dataset(arange(6).view({3, 2}), ints({7, 8, 9}));
  CHECK(numbers(dataset[1][0]) == Numbers{2, 3});
  data::DataLoader loader(data::Subset(dataset, {2, 0}), {.batch_size = 2});
  const auto [x, y] = *loader.begin();
  CHECK(x.shape() == Shape{2, 2});
  CHECK(numbers(x) == Numbers{4, 5, 0, 1});
  CHECK(numbers(y) == Numbers{9, 7});
  CHECK_REFUSED(data::TensorDataset(x, ones({3})), "the shapes [2, 2] and [3]");
  CHECK_REFUSED(data::TensorDataset(ones({})), "one is 0-d");
  CHECK_REFUSED(data::Subset(dataset, {3}), "index 3 is outside a data set of 3");
}

TEST_CASE("random_split deals out every sample once, by fractions or by counts") {
  const Numbers all = numbers(arange(11));
  const auto parts = data::random_split(Numbers(all), {0.5, 0.3, 0.2});
  CHECK(std::vector{parts[0].size(), parts[1].size(), parts[2].size()} ==
        std::vector<std::int64_t>{6, 3, 2});
  Numbers dealt;
  for (const auto& part : parts)
    for (std::int64_t i = 0; i < part.size(); ++i) dealt.push_back(part[i]);
  CHECK(dealt != all);
  CHECK(std::ranges::is_permutation(dealt, all));
  CHECK(data::random_split(all, {1, 10})[1].size() == 10);
  CHECK_REFUSED(data::random_split(all, {5, 5}), "counts that add up to 11");
  CHECK_REFUSED(data::random_split(all, {1.5, -0.5}), "none negative");
}

TEST_CASE("collate stacks numbers, lists and Variables, also inside tuples") {
  using Sample = std::tuple<Variable, std::pair<int, float>, std::vector<int>, std::string>;
  const std::vector<Sample> samples{{ones({3}), {4, 0.5F}, {1, 2}, "a"},
                                    {zeros({3}), {5, 1.5F}, {3, 4}, "b"}};
  data::DataLoader loader(samples, {.batch_size = 2});
  const auto [x, pair, lists, names] = *loader.begin();
  CHECK(x.shape() == Shape{2, 3});
  assert_close(std::get<0>(pair), ints({4, 5}));
  assert_close(std::get<1>(pair), from_values({0.5F, 1.5F}));
  assert_close(lists, ints({1, 2, 3, 4}).view({2, 2}));
  CHECK(names == std::vector<std::string>{"a", "b"});
  CHECK_REFUSED(data::collate(Variables{ones({2}), ones({3})}), "collate_padded or collate_bags");
}

TEST_CASE("sequences collate to padded batches and to bags") {
  struct Text {
    std::vector<int> ids;
  };
  const std::vector<Text> texts{{{5, 6, 7}}, {{}}, {{8}}};
  const auto [values, lengths, mask] =
      data::collate_padded(texts, &Text::ids, {.padding_value = -1});
  assert_close(values, ints({5, 6, 7, -1, -1, -1, 8, -1, -1}).view({3, 3}));
  assert_close(lengths, ints({3, 0, 1}));
  assert_close(mask, values == -1);

  data::DataLoader loader(texts, {.batch_size = 3}, [](const std::vector<Text>& some) {
    return data::collate_bags(some, &Text::ids);
  });
  const auto [ids, offsets] = *loader.begin();
  assert_close(ids, ints({5, 6, 7, 8}));
  assert_close(offsets, ints({0, 3, 3}));
  assert_close(data::collate_bags(Variables{ints({1}), ints({2, 3})}).ids, ints({1, 2, 3}));
  CHECK_REFUSED(data::collate_bags(Variables{ones({2})}), "expected 1-D integer ids");
}

TEST_CASE("padding keeps the inner shape and the gradient") {
  const Variable x = ones({1, 2}, {.requires_grad = true});
  const Variable padded =
      data::collate_padded(Variables{x, full({3, 2}, 2.0)}, {.batch_first = false}).values;
  assert_close(padded, from_values<float>({1, 1, 2, 2, 0, 0, 2, 2, 0, 0, 2, 2}, {3, 2, 2}));
  (padded * arange(12).view({3, 2, 2})).sum().backward();
  CHECK(numbers(x.grad()) == Numbers{0, 1});
  CHECK_REFUSED(data::collate_padded(Variables{x, ones({1, 3})}), "may differ in length alone");
}

TEST_CASE("a loader keeps Ember's data sets alive, and sees what is assigned to them") {
  const auto total_of = [](auto& loader) {
    double total = 0;
    for (const auto& [x] : loader) total += x.sum().item();
    return total;
  };
  const auto of_a_local = [] {
    const data::TensorDataset all(ones({10}));
    return data::DataLoader(data::random_split(all, {0.8, 0.2})[0], {.batch_size = 3});
  };
  auto survivor = of_a_local();
  CHECK(total_of(survivor) == 8);

  data::TensorDataset all(ones({10}));
  data::Subset part(all, {0, 1});
  data::DataLoader of_all(all);
  data::DataLoader of_part(part);
  data::TensorDataset copy = all;
  copy = data::TensorDataset(zeros({1}));
  CHECK(total_of(of_all) == 10);
  all = data::TensorDataset(full({4}, 5.0));
  CHECK(total_of(of_all) == 20);
  CHECK(total_of(of_part) == 10);
  part = data::Subset(all, {0, 1, 2});
  CHECK(total_of(of_part) == 15);
  std::swap(all, copy);
  CHECK(total_of(of_all) == 0);
}

TEST_CASE("what a temporary gives outlives it") {
  const auto& indices = data::Subset(std::vector<int>(3), {2, 0}).indices();
  const auto& columns = data::Table("a,b\n1,2\n", "text").columns();
  CHECK(indices == std::vector<std::int64_t>{2, 0});
  CHECK(columns == std::vector<std::string>{"a", "b"});
}
