// The two kernels of the sparse path, against plain loops.

#include <algorithm>
#include <cmath>
#include <map>

#include "framework/backend/common/tensor_ops.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;
using Ids = std::vector<std::int64_t>;

namespace {

Ids ids_of(const detail::Tensor& tensor) { return Variable(tensor).to_vector<std::int64_t>(); }

struct BagCase {
  std::int64_t rows;
  std::int64_t width;
  Numbers table;
  Ids ids;
  Ids offsets;
  Numbers upstream;
};

/// Small whole numbers, so that every sum is exact, with a bag long enough to be shared by threads
/// and an id that makes up half the batch.
BagCase bag_case(Dice& dice, std::int64_t width) {
  BagCase made{.rows = 50, .width = width, .table = {}, .ids = {}, .offsets = {}, .upstream = {}};
  for (std::int64_t i = 0; i < made.rows * width; ++i) made.table.push_back(dice.below(9) - 4);
  for (const int length : {0, 1, 2, 70, 0, 9000, 3, 300, 0}) {
    made.offsets.push_back(std::ssize(made.ids));
    for (int i = 0; i < length; ++i) made.ids.push_back(dice.one_in(2) ? 7 : dice.below(made.rows));
    for (std::int64_t i = 0; i < width; ++i) made.upstream.push_back(dice.below(9) - 4);
  }
  made.ids.insert(made.ids.end(), 5000, 7);
  return made;
}

/// The result and the table's gradient, with row 3 as padding.
std::pair<Numbers, Numbers> by_hand(const BagCase& c, BagMode mode) {
  Numbers result(c.upstream.size());
  Numbers gradient(c.table.size());
  for (std::size_t bag = 0; bag < c.offsets.size(); ++bag) {
    Ids members(c.ids.begin() + c.offsets[bag],
                bag + 1 < c.offsets.size() ? c.ids.begin() + c.offsets[bag + 1] : c.ids.end());
    std::erase(members, 3);
    for (std::int64_t column = 0; column < c.width && !members.empty(); ++column) {
      const auto at = [&](std::int64_t row) { return row * c.width + column; };
      const Ids counted = mode == BagMode::sum
                              ? members
                              : Ids{*std::ranges::max_element(
                                    members, {}, [&](std::int64_t id) { return c.table[at(id)]; })};
      for (const std::int64_t id : counted) {
        result[at(static_cast<std::int64_t>(bag))] += c.table[at(id)];
        gradient[at(id)] += c.upstream[at(static_cast<std::int64_t>(bag))];
      }
    }
  }
  return {result, gradient};
}

std::pair<Numbers, Numbers> by_kernel(const BagCase& c, BagMode mode, DType dtype, bool sparse) {
  const Variable table =
      from_values(c.table, {c.rows, c.width}, {.dtype = dtype, .requires_grad = true});
  const Variable bags = embedding_bag(from_values(c.ids), table, from_values(c.offsets),
                                      {.mode = mode, .sparse = sparse, .padding_idx = 3});
  bags.backward(from_values(c.upstream, bags.shape(), {.dtype = dtype}));
  return {numbers(bags), numbers(table.grad())};
}

}  // namespace

TEST_CASE("group sorts keys of any width and keeps equal ones in order") {
  Dice dice(1);
  constexpr std::int64_t vast = std::int64_t{1} << 62;
  for (const Shape& extents : {Shape{1}, Shape{1000}, Shape{vast}, Shape{3, vast, 70'000}}) {
    for (const std::int64_t count : {0, 1, 17, 40'000}) {
      Ids keys;
      for (const std::int64_t extent : extents) {
        for (std::int64_t i = 0; i < count; ++i)
          keys.push_back(extent / 41 * dice.below(41) +
                         dice.below(std::min<std::int64_t>(extent, 2)));
      }
      std::map<Ids, Ids> entries_by_key;
      for (std::int64_t i = 0; i < count; ++i) {
        Ids key;
        for (int dim = 0; dim < extents.size(); ++dim) key.push_back(keys[dim * count + i]);
        if (key[0] != 1) entries_by_key[key].push_back(i);
      }
      Ids order;
      Ids offsets;
      Ids distinct(extents.size() * entries_by_key.size());
      for (const auto& [key, entries] : entries_by_key) {
        for (std::size_t dim = 0; dim < key.size(); ++dim)
          distinct[dim * entries_by_key.size() + offsets.size()] = key[dim];
        offsets.push_back(std::ssize(order));
        order.insert(order.end(), entries.begin(), entries.end());
      }

      const Variable given = from_values(keys, {extents.size(), count});
      for (const int threads : {1, 5}) {
        const RestoreSettings restore;
        set_num_threads(threads);
        const auto groups =
            detail::backend_for(Device()).group(detail::value_of(given).tensor, extents, 1);
        CHECK(ids_of(groups.order) == order);
        CHECK(ids_of(groups.offsets) == offsets);
        CHECK(ids_of(groups.keys) == distinct);
      }
    }
  }
}

TEST_CASE("bags and their gradients equal plain loops, on every target") {
  Dice dice(2);
  for (const std::int64_t width : {1, 19, 83, 339}) {
    const BagCase c = bag_case(dice, width);
    for (const BagMode mode : {BagMode::sum, BagMode::max}) {
      const auto expected = by_hand(c, mode);
      for (const SimdTarget target : supported_simd_targets()) {
        const RestoreSettings restore;
        set_simd_target(target);
        CHECK(by_kernel(c, mode, DType::float32, true) == expected);
        CHECK(by_kernel(c, mode, DType::float64, true) == expected);
        CHECK(by_kernel(c, mode, DType::float32, false) == expected);
      }
    }
  }
}

TEST_CASE("a bag's gradient is right when threads share out the sort in mid-bag") {
  Dice dice(3);
  BagCase c{
      .rows = 5000, .width = 2, .table = Numbers(10'000), .ids = {}, .offsets = {}, .upstream = {}};
  while (c.ids.size() < 100'000) {
    c.offsets.push_back(std::ssize(c.ids));
    for (std::int64_t left = dice.one_in(3) ? 0 : dice.below(400); left > 0; --left)
      c.ids.push_back(dice.one_in(5) ? 3 : dice.below(c.rows));
    for (std::int64_t i = 0; i < c.width; ++i) c.upstream.push_back(dice.below(9) - 4);
  }
  const auto expected = by_hand(c, BagMode::sum);
  for (const int threads : {1, 2, 3}) {
    const RestoreSettings restore;
    set_num_threads(threads);
    CHECK(by_kernel(c, BagMode::sum, DType::float32, true) == expected);
  }
}

TEST_CASE("many long bags have the same bits whether one thread takes each or all share it") {
  const Variable table = rand({100, 64});
  const Variable ids = (arange(60'000) % 97).reshape({12, 5000});
  const auto means_on = [&](int threads) {
    const RestoreSettings restore;
    set_num_threads(threads);
    return embedding_bag(ids, table);
  };
  const Variable means = means_on(1);
  CHECK(max(abs(means - mean(embedding(ids, table), 1))).item<float>() < 1e-5F);
  CHECK(numbers(means_on(2)) == numbers(means));
  CHECK(numbers(means_on(5)) == numbers(means));
}

TEST_CASE("long bags are accurate, and have the same bits on any number of threads") {
  const Variable table = from_values<float>({1, 0.1F, 5e-8F, 0.3F}, {2, 2});
  for (const std::int64_t length : {300, 2'000'000}) {
    const Variable ids = ones({1, length}, {.dtype = DType::int64});
    ids[0][0] = 0;
    const auto mean_on = [&](int threads) {
      const RestoreSettings restore;
      set_num_threads(threads);
      return numbers(embedding_bag(ids, table));
    };
    const Numbers mean = mean_on(1);
    const auto count = static_cast<double>(length);
    CHECK(std::abs(mean[0] * count / (1 + (count - 1) * 5e-8) - 1) < 1e-5);
    CHECK(std::abs(mean[1] * count / (0.1 + (count - 1) * 0.3) - 1) < 1e-5);
    CHECK(mean_on(2) == mean);
    CHECK(mean_on(5) == mean);
    CHECK(numbers(embedding_bag(ids, table, {}, {.padding_idx = 1})) == numbers(table[0]));
  }
}
