#include <array>
#include <cmath>
#include <ember.hpp>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

Variable counted(const Shape& shape, DType dtype = DType::float32) {
  return arange(shape.numel()).to(dtype).reshape(shape);
}

TEST_CASE("subscripts without a Variable give views") {
  const Variable x = counted({2, 3, 4});
  CHECK(numbers(x[0][1]) == Numbers{4, 5, 6, 7});
  CHECK(numbers(x[{1, -1, 2}]) == Numbers{22});
  CHECK(numbers(x[{1, Ellipsis, Slice(0, 4, 3)}]) == Numbers{12, 15, 16, 19, 20, 23});
  CHECK(x[{NewAxis, Slice(1), Slice({}, -1), NewAxis}].shape() == Shape{1, 1, 2, 1, 4});
  x[{Ellipsis, 0}][1] = -1;
  x[{0, 0}] += 100;
  auto named = x[{0, Slice(1, 2), 0}];
  named *= 2;
  CHECK(numbers(x[{Slice(), Slice(), 0}]) == Numbers{100, 8, 8, -1, -1, -1});
}

TEST_CASE("every update of x[ids] and x[mask] reaches x") {
  for (const DType dtype : {DType::uint8, DType::int32, DType::int64, DType::float16,
                            DType::bfloat16, DType::float32, DType::float64}) {
    const Variable x = counted({6}, dtype);
    x[x > 4] = 9;
    x[ints({0, -2})] = ints({7, 8});
    CHECK(numbers(x) == Numbers{7, 1, 2, 3, 8, 9});
    x[ints({1, 1})] += 10;
    x[ints({2})] *= 3;
    x[x == 3] -= 1;
    CHECK(numbers(x) == Numbers{7, 11, 6, 2, 8, 9});
    x[ints({0})].zero_();
    x[ints({1})].fill_(1);
    x[ints({2, 2})].copy_(ints({4, 5}));
    x[ints({4, 5})] = x[ints({5, 4})];
    CHECK(numbers(x) == Numbers{0, 1, 5, 2, 9, 8});
    x[ints({5, 4, 3, 2, 1, 0})] = x;
    CHECK(numbers(x) == Numbers{8, 9, 2, 5, 1, 0});
  }
  const Variable ids = ints({1, 2, 0});
  ids[ids] = ints({5, 6, 7});
  CHECK(numbers(ids) == Numbers{7, 5, 6});
  const Variable flags = from_values<bool>({true, false, true});
  flags[flags] = false;
  CHECK(numbers(flags) == Numbers{0, 0, 0});
  const Variable grid = counted({2, 3});
  grid.t()[grid.t() > 1] /= from_values<float>({3, 2, 1, 5});
  CHECK(numbers(grid) == Numbers{0, 1, 2, 1, 2, 1});
}

TEST_CASE("a write that could not reach x is refused") {
  const Variable x = counted({3, 2});
  const Variable ids = ints({0, 2});
  const auto bump = [](const Variable& target) { target += 1; };
  const char* const lost = "would not reach x";
  CHECK_REFUSED(x[ids][0] = 1, lost);
  CHECK_REFUSED((x[ids][{0, 1}] += 1), lost);
  CHECK_REFUSED(x[ids][ints({0})] = 1, lost);
  CHECK_REFUSED(x[ids][ints({0})] *= 2, lost);
  CHECK_REFUSED(x[x > 1].reshape({2, 2}).zero_(), lost);
  CHECK_REFUSED(x[ids].detach().fill_(1), lost);
  CHECK_REFUSED(x[ids].span<float>(), lost);
  CHECK_REFUSED(add(ones({2, 2}), 1, {.out = x[ids]}), lost);
  CHECK_REFUSED(bump(x[ids]), lost);
  CHECK_REFUSED(nn::init::uniform_(x[ids], 0, 1), lost);
  CHECK(numbers(x) == Numbers{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a copy that is kept belongs to its keeper") {
  const Variable x = counted({3});
  const Variable kept = x[ints({0, 2})];
  kept[0] = 7;
  auto named = x[ints({1})];
  named += 1;
  CHECK(numbers(kept) == Numbers{7, 2});
  CHECK(numbers(named) == Numbers{2});
  named = kept;
  CHECK(named.is_same(kept));
  CHECK(numbers(relu(x[x > 0] - 1) * 2) == Numbers{0, 2});
  CHECK(numbers(x) == Numbers{0, 1, 2});
}

TEST_CASE("assignment by index is seen by the tape") {
  const Variable w = ones({3}, {.requires_grad = true});
  const Variable x = counted({3});
  const Variable product = w * x;
  x[ints({1})] = 5;
  CHECK_THROWS_AS(product.sum().backward(), Error);
  CHECK_REFUSED(w[ints({1})] = 0, "a leaf that requires a gradient");
  CHECK_REFUSED(w[x > 1] += 1, "a leaf that requires a gradient");
  const NoGrad no_grad;
  w[x > 2] += 1;
  CHECK(numbers(w) == Numbers{1, 2, 1});
}

TEST_CASE("bad subscripts are refused before anything is written") {
  const Variable x = counted({2, 3}, DType::int32);
  CHECK_REFUSED((x[{1, ints({0, -4})}] = 9),
                "index -4 at position 1 is outside dimension 1 of shape [2, 3]");
  CHECK_REFUSED((x[{0, 3}]), "index 3 is outside dimension 1 of shape [2, 3]");
  CHECK_REFUSED((x[{0, 0, Slice()}]), "cover 3 dimensions");
  CHECK_REFUSED((x[{Ellipsis, Ellipsis}]), "at most one Ellipsis");
  CHECK_REFUSED((x[{ints({0, 1}), ints({0, 1, 2})}] = 9), "indexing");
  CHECK_REFUSED((x[{ints({0, 1}), ints({0, 3})}] = 9),
                "index 3 at position 1 is outside dimension 1");
  CHECK_REFUSED(x[Slice({}, {}, -1)], "step must be positive");
  CHECK_REFUSED(x[ones({3}) > 0], "a mask of shape [3] does not match shape [2, 3]");
  CHECK_REFUSED(x[ones({1})], "must be int64 or int32");
  CHECK_REFUSED(x[Variable()], "undefined");
  CHECK_REFUSED(x[x > 1] = ones({3}), "shape [3] does not fit a target of shape [4]");
  CHECK_REFUSED(x[x > 1] = 1e10, "outside the range of int32");
  CHECK_REFUSED(x[x > 1] /= 2, "cannot be written to a target of int32");
  CHECK_REFUSED(x.expand({2, 2, 3})[ints({0})] = 1, "several elements at one address");
  CHECK(numbers(x) == Numbers{0, 1, 2, 3, 4, 5});
}

TEST_CASE("the indexing and shape functions refuse what they cannot do") {
  const Variable x = counted({2, 3});
  const Variable wide = ints({0, 3}).reshape({2, 1}).expand({2, 2});
  CHECK_REFUSED(index_select(x, 1, ints({0, -1})), "index_select: index -1 at position 1");
  CHECK_REFUSED(index_select(x, 1, wide), "must be 1-D");
  CHECK_REFUSED(gather(x, 1, wide), "gather: index 3 at position 2 is outside dimension 1");
  CHECK_REFUSED(gather(x, 1, ints({0})), "must have the rank");
  CHECK_REFUSED(gather(x, 0, zeros({1, 4}, {.dtype = DType::int64})), "no larger extent");
  CHECK_REFUSED(scatter(x, 1, wide, x), "scatter: index 3 at position 2");
  CHECK_REFUSED(scatter(x, 1, wide / 3 > 0, 1), "must be int64 or int32");
  CHECK_REFUSED(scatter_add(x, 1, wide * 0, ones({2, 1})), "the source of shape [2, 1]");
  CHECK_REFUSED(scatter_add(x, 1, wide * 0, wide), "must be float32 like the target");
  CHECK_REFUSED(index_add(x, 0, ints({0}), x), "need a source of shape [1, 3]");
  CHECK_REFUSED(index_add(ints({1}), 0, ints({0}), ints({1}), {.alpha = 0.5}), "alpha");
  CHECK_REFUSED(one_hot(ints({0, 3}), 3), "index 3 at position 1 is outside the 3 classes");
  CHECK_REFUSED(one_hot(ints({-1})), "index -1 at position 0");
  CHECK_REFUSED(one_hot(ints({})), "cannot be inferred");
  CHECK_REFUSED(flip(x, {0, -2}), "flip");
  CHECK_REFUSED(roll(x, {1, 2}, 0), "one shift for each dimension");
  CHECK_REFUSED(repeat(x, {2}), "for each dimension of shape [2, 3]");
  CHECK_REFUSED(repeat(x, {-1, 1}), "0 or more");
  CHECK_REFUSED(tril(x[0]), "at least 2 dimensions");
  CHECK_REFUSED(diagonal(x, 0, 1, -1), "must differ");
  CHECK_REFUSED(pad(x, {1, 2, 3}), "a pair of amounts");
  CHECK_REFUSED(pad(x, {-2, -2}), "takes away more");
  CHECK_REFUSED(pad(x, {INT64_MAX, 1}), "too much");
  CHECK_REFUSED(pad(x, {3, 0}, {.mode = PadMode::reflect}), "shorter than the dimension");
  CHECK_REFUSED(pad(x, {0, 4}, {.mode = PadMode::circular}), "more than once");
  CHECK_REFUSED(pad(ones({2, 0}), {0, 1}, {.mode = PadMode::replicate}), "nothing to replicate");
  CHECK_REFUSED(pad(x, {1, 1}, {.mode = PadMode::reflect, .value = 1}), "only the constant mode");
}

TEST_CASE("gather's sparse gradient has one entry for each index") {
  const Variable x = counted({2, 3}).clone().requires_grad_();
  gather(x, 1, ints({2, 2, 0, 1}).reshape({2, 2}), {.sparse_grad = true})
      .backward(counted({2, 2}) + 1);
  CHECK(x.grad().sparse_dim() == 2);
  CHECK(x.grad().nnz() == 4);
  CHECK(numbers(x.grad()) == Numbers{0, 0, 3, 3, 4, 0});

  const Variable number = ones({}, {.requires_grad = true});
  gather(number, 0, ints({0, 0}), {.sparse_grad = true}).sum().backward();
  CHECK_FALSE(number.grad().is_sparse());
  CHECK(numbers(number.grad()) == Numbers{2});
}

TEST_CASE("of values scattered to one place, the last stays and gets the gradient") {
  const Variable src = counted({3}).clone().requires_grad_();
  const Variable result = scatter(zeros({2}), 0, ints({1, 0, 1}), src);
  result.sum().backward();
  CHECK(numbers(result) == Numbers{1, 2});
  CHECK(numbers(src.grad()) == Numbers{0, 1, 1});
}

TEST_CASE("many values add up accurately at one place") {
  for (const std::int64_t width : {1, 3, 16}) {
    const std::int64_t count = 1200000 / width;
    const Variable ids = zeros({count}, {.dtype = DType::int64});
    const Variable sums = index_add(zeros({1, width}), 0, ids, full({count, width}, 0.1));
    CHECK(std::abs(sums[{0, -1}].item<double>() / (0.1 * static_cast<double>(count)) - 1) < 1e-5);
  }
  // So they do in a table that is larger than their number, and with others spread around them.
  const Variable places = cat({arange(100000), zeros({100000}, {.dtype = DType::int64})});
  const Variable totals = index_add(zeros({300000}), 0, places, full({200000}, 0.1));
  CHECK(std::abs(totals[0].item<double>() / 10000.1 - 1) < 1e-5);
  const Variable narrow = ones({1024}, {.dtype = DType::bfloat16});
  CHECK(numbers(scatter_add(narrow[Slice(0, 1)] * 0, 0, zeros({1024}, {.dtype = DType::int32}),
                            narrow)) == Numbers{1024});
}

TEST_CASE("large scatters agree with a plain loop on any number of threads" *
          doctest::test_suite("threads")) {
  const RestoreSettings restore;
  const std::int64_t places = 37;
  for (const auto& [outer, count, inner] :
       {std::array<std::int64_t, 3>{1, 100000, 1}, {1, 30000, 5}, {3, 300, 150}, {700, 200, 1}}) {
    const Variable values = counted({outer, count, inner}, DType::int64);
    for (const Shape& drawn : {Shape{1, count, 1}, values.shape()}) {
      const Variable index = randint(0, places, drawn).expand(values.shape());
      const auto picks = index.to_vector<std::int64_t>();
      Numbers sums(outer * places * inner);
      Numbers last = sums;
      const auto place_of = [&, run = count * inner, width = inner](std::int64_t i) {
        return (i / run * places + picks[i]) * width + i % width;
      };
      for (std::int64_t i = 0; i < values.numel(); ++i)
        sums[place_of(i)] += last[place_of(i)] = static_cast<double>(i);
      Numbers gathered;
      for (std::int64_t i = 0; i < values.numel(); ++i) gathered.push_back(last[place_of(i)]);

      const Variable blank = zeros({outer, places, inner}, {.dtype = DType::int64});
      for (const int team : {1, 3}) {
        set_num_threads(team);
        const Variable assigned = scatter(blank, 1, index, values);
        CHECK((numbers(assigned) == last));
        CHECK((numbers(scatter_add(blank, 1, index, values)) == sums));
        CHECK((numbers(gather(assigned, 1, index)) == gathered));
      }
    }
  }
  const Variable all = arange(200000);
  CHECK((numbers(nonzero(remainder(all, 7) == 3)) == numbers(arange(3, 200000, 7))));
}

TEST_CASE("repeat works at the highest rank") {
  const Variable x = counted({1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2});
  const Variable tiled = repeat(x, {2, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2});
  CHECK(numbers(tiled) == numbers(repeat(x.squeeze(), {2, 2, 2})));
}

}  // namespace
}  // namespace ember::test
