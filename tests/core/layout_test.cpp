// Shapes, layouts, the loop planner and tensors.

#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "framework/core/error.hpp"
#include "framework/core/tensor/loop_plan.hpp"
#include "framework/core/tensor/tensor.hpp"
#include "tests/support/layouts.hpp"

using namespace ember;
using namespace ember::detail;
using doctest::Contains;
using test::Dice;
using test::offsets_of;
using Offsets = std::vector<std::int64_t>;

namespace {

Shape random_shape(Dice& dice) {
  Shape shape;
  for (int left = dice.below(5); left > 0; --left)
    shape.push_back(dice.one_in(30) ? 0 : 1 + dice.below(4));
  return shape;
}

/// Sometimes as after `expand`.
Layout random_layout(Dice& dice, const Shape& shape) {
  Layout layout = dice.layout(shape);
  if (!shape.empty() && dice.one_in(4)) layout.strides[dice.below(shape.size())] = 0;
  return layout;
}

Shape random_factors(Dice& dice, std::int64_t count) {
  Shape shape;
  for (int left = dice.below(4); left > 0; --left) {
    const int factor = 1 + dice.below(4);
    if (count % factor != 0) continue;
    shape.push_back(factor);
    count /= factor;
  }
  shape.insert(dice.below(shape.size() + 1), count);
  return shape;
}

bool is_consecutive(const Offsets& offsets) {
  return std::ranges::adjacent_find(offsets, [](auto a, auto b) { return b != a + 1; }) ==
         offsets.end();
}

/// Only one choice of strides can reach the offsets: the distance to the next along each dimension.
bool can_be_viewed(const Offsets& offsets, const Shape& shape) {
  if (offsets.empty()) return true;
  Layout layout = Layout::contiguous(shape);
  layout.offset = offsets[0];
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1) layout.strides[dim] = offsets[layout.strides[dim]] - offsets[0];
  }
  return offsets_of(layout) == offsets;
}

/// The offsets of the elements whose index along `dim` passes the test.
template <class Test>
Offsets offsets_where(const Layout& layout, int dim, Test test) {
  const std::int64_t inner = layout.shape.slice(dim + 1, layout.shape.size()).numel();
  Offsets kept;
  std::int64_t position = 0;
  for (const std::int64_t offset : offsets_of(layout)) {
    if (test(position++ / inner % layout.shape[dim])) kept.push_back(offset);
  }
  return kept;
}

}  // namespace

TEST_CASE("shapes count, broadcast and refuse") {
  const std::int64_t huge = std::int64_t{1} << 32;
  CHECK(Shape{}.numel() == 1);
  CHECK(Shape{2, 3, 4}.numel() == 24);
  CHECK(Shape{huge, 0}.numel() == 0);
  CHECK_THROWS_WITH_AS((void)Shape(2, -1).numel(), "shape [2, -1] has a negative extent", Error);
  CHECK_THROWS_WITH_AS((void)Shape(huge, huge).numel(), Contains("more elements"), Error);
  CHECK_THROWS_AS((void)Shape(0, huge, huge).numel(), Error);
  CHECK_THROWS_WITH_AS(Shape(Offsets(max_rank + 1, 1)), Contains("at most 12"), Error);
  CHECK_THROWS_AS(Shape(Offsets(max_rank, 1)).insert(0, 1), Error);

  const Shape shape{2, 3, 4};
  CHECK(shape[-3] == 2);
  CHECK_THROWS_AS((void)shape[3], Error);
  CHECK(wrap_dim("sum", -1, shape) == 2);
  CHECK(wrap_dim("sum", -1, {}) == 0);
  CHECK(wrap_dim("stack", -1, shape, 1) == 3);
  CHECK_THROWS_WITH_AS((void)wrap_dim("sum", -4, shape),
                       "sum: dimension -4 is out of range for shape [2, 3, 4]; expected -3 to 2",
                       Error);
  CHECK(DimSet("sum", {0, -1}, shape).reduce(shape, true) == Shape{1, 3, 1});
  CHECK(DimSet::only(1).reduce(shape, false) == Shape{2, 4});
  CHECK_THROWS_WITH_AS(DimSet("sum", {2, -1}, shape), Contains("more than once"), Error);

  CHECK(broadcast_shapes("add", {3, 1}, {2, 1, 0}) == Shape{2, 3, 0});
  CHECK_THROWS_WITH_AS((void)broadcast_shapes("add", shape, {0}), Contains("[2, 3, 4] and [0]"),
                       Error);
  CHECK(broadcasts_to({3, 1}, shape));
  CHECK_FALSE(broadcasts_to(shape, {2, 3, 1}));
  CHECK_FALSE(broadcasts_to({1, 1}, {1}));
}

TEST_CASE("what a layout says of itself agrees with its offsets") {
  for (int seed = 0; seed < 3000; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Layout layout = random_layout(dice, random_shape(dice));
    const Offsets offsets = offsets_of(layout);
    Offsets sorted = offsets;
    std::ranges::sort(sorted);
    REQUIRE(layout.is_contiguous() == is_consecutive(offsets));
    REQUIRE(layout.is_compact() == is_consecutive(sorted));
    REQUIRE(layout.overlaps_itself() == (std::ranges::adjacent_find(sorted) != sorted.end()));
    REQUIRE(layout.reach() == (sorted.empty() ? 0 : sorted.back() - sorted.front() + 1));

    const Layout compacted = layout.compacted();
    REQUIRE((compacted.is_compact() && compacted.shape == layout.shape && compacted.offset == 0));
    if (layout.overlaps_itself()) continue;
    const Offsets ranks = offsets_of(compacted);
    for (std::size_t i = 0; i < ranks.size(); ++i) REQUIRE(sorted[ranks[i]] == offsets[i]);
  }
}

TEST_CASE("views reach the right elements, and reshape copies only when it must") {
  for (int seed = 0; seed < 3000; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Shape shape = random_shape(dice);
    const Layout layout = random_layout(dice, shape);
    const Offsets offsets = offsets_of(layout);

    const Shape target = random_factors(dice, shape.numel());
    const auto reshaped = layout.reshape(target);
    REQUIRE(reshaped.has_value() == can_be_viewed(offsets, target));
    if (reshaped) REQUIRE(offsets_of(*reshaped) == offsets);
    REQUIRE(offsets_of(layout.unsqueeze(dice.below(shape.size() + 1))) == offsets);
    REQUIRE(offsets_of(layout.expand(join({2}, shape)).select(0, 1)) == offsets);
    if (shape.empty() || offsets.empty()) continue;

    const int dim = dice.below(shape.size());
    const int start = dice.below(shape[dim]);
    const int step = 1 + dice.below(3);
    const Offsets at_start = offsets_where(layout, dim, [&](auto i) { return i == start; });
    REQUIRE(offsets_of(layout.select(dim, start)) == at_start);
    REQUIRE(
        offsets_of(layout.slice(dim, start, ceil_div(shape[dim] - start, step), step)) ==
        offsets_where(layout, dim, [&](auto i) { return i >= start && (i - start) % step == 0; }));

    Offsets moved = offsets_of(layout.transpose(0, dim).select(0, start));
    REQUIRE(std::multiset(moved.begin(), moved.end()) ==
            std::multiset(at_start.begin(), at_start.end()));
  }
  CHECK(Layout::contiguous({2, 3, 4}).permute({2, 0, 1}) == Layout{{4, 2, 3}, {1, 12, 4}});
}

TEST_CASE("a loop plan pairs the same elements as a naive loop, from any starting point") {
  for (int seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Shape shape = random_shape(dice);
    const Layout out = dice.layout(shape);
    const Layout in = random_layout(dice, shape.slice(dice.below(shape.size() + 1), shape.size()));
    const LoopPlan plan(shape, std::array<const Layout*, 3>{&out, nullptr, &in});
    REQUIRE(plan.count() == shape.numel());
    if (shape.numel() == 0) continue;

    const Offsets to = offsets_of(out);
    const Offsets from = offsets_of(in.expand(shape));
    std::set<Offsets> expected;
    std::set<Offsets> visited;
    LoopCursor cursor(plan, 0, dice.below(plan.count()));
    for (std::size_t i = 0; i < to.size(); ++i, cursor.advance()) {
      expected.insert({to[i] - out.offset, 0, from[i] - in.offset});
      visited.insert({cursor.offset(0), cursor.offset(1), cursor.offset(2)});
    }
    REQUIRE(visited == expected);
    if (out.is_compact()) REQUIRE(LoopPlan(shape, std::array{&out, &out}).rank == 1);
  }
}

TEST_CASE("tensors share storage, and know when they may overlap") {
  const Tensor table = Tensor::empty({4, 6}, DType::float32);
  const Tensor row = table.select(0, 1);
  CHECK(row.data<float>() == table.data<float>() + 6);
  CHECK(table.storage().owners() == 2);
  row.storage().bump_version();
  CHECK(table.storage().version() == 1);
  CHECK(table.fills_own_storage());
  CHECK_FALSE(row.fills_own_storage());
  CHECK(row.empty_like(DType::int64).fills_own_storage());
  CHECK(row.is_same_view(table.transpose(0, 1).select(1, 1)));
  CHECK(row.may_overlap(table.select(1, 0)));
  CHECK_FALSE(row.may_overlap(table.select(0, 2)));
  CHECK_FALSE(row.may_overlap(table.narrow(1, 0, 0)));

  const auto external_owner = make_ref<ExternalOwner>();
  {
    const Tensor borrowed(Storage::borrow(row.bytes(), 24, {}, external_owner), DType::float32,
                          Layout::contiguous({6}));
    CHECK(borrowed.may_overlap(table));
    CHECK(external_owner->owners() == 2);
  }
  CHECK(external_owner->owners() == 1);
}
