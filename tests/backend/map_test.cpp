// The driver of the elementwise kernels, against a naive loop. The values are whole numbers that
// every dtype holds, so a difference means that a wrong element was read or written.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/error.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::detail;
using test::Dice;
using test::offsets_of;

namespace {

struct Formula {
  Map map;
  int arity;
  int (*naive)(int, int, int);
};

constexpr Formula formulas[] = {
    {Map::identity, 1, [](int a, int, int) { return a; }},
    {Map::square, 1, [](int a, int, int) { return a * a; }},
    {Map::add, 2, [](int a, int b, int) { return a + b; }},
    {Map::lt, 2, [](int a, int b, int) { return a < b ? 1 : 0; }},
    {Map::add_scaled, 3, [](int a, int b, int alpha) { return a + alpha * b; }},
    {Map::where, 3, [](int condition, int a, int b) { return condition != 0 ? a : b; }}};

/// Around the lengths of vectors, transposed blocks and tiles.
Shape random_shape(Dice& dice) {
  constexpr int extents[] = {1, 1, 2, 2, 3, 5, 7, 8, 9, 17, 64, 65, 130, 513, 1024, 1031};
  const int most = dice.one_in(12) ? 100000 : 3000;
  Shape shape;
  for (int tries = dice.one_in(10) ? max_rank : dice.below(6); tries > 0; --tries) {
    const int extent = extents[dice.below(std::size(extents))];
    shape.insert(dice.below(shape.size() + 1), shape.numel() * extent <= most ? extent : 1);
  }
  if (!shape.empty() && dice.one_in(50)) shape[0] = 0;
  return shape;
}

Shape broadcast_source(Dice& dice, const Shape& shape) {
  if (dice.one_in(2)) return shape;
  Shape source = shape.slice(dice.below(shape.size() + 1), shape.size());
  for (std::int64_t& extent : source) extent = dice.one_in(3) ? 1 : extent;
  return source;
}

/// A view, and the values of its whole storage, which reaches beyond it.
struct Sample {
  Tensor tensor;
  std::vector<int> stored;

  Sample() = default;
  Sample(Dice& dice, const Layout& layout, DType dtype)
      : stored(layout.offset + layout.reach() + 16) {
    auto state = static_cast<std::uint32_t>(dice.below(1 << 30));
    for (int& value : stored) {
      state = state * 1664525 + 1013904223;
      value = static_cast<int>((state >> 20) % (dtype == DType::boolean ? 2 : 15));
    }
    tensor = holding(stored, dtype).view(layout);
  }

  static Tensor holding(const std::vector<int>& values, DType dtype) {
    Tensor result = Tensor::empty({values.size()}, dtype);
    dispatch(dtype, [&]<class T>() {
      std::transform(values.data(), values.data() + values.size(), result.data<T>(),
                     convert<T, int>);
    });
    return result;
  }
};

struct Call {
  Formula formula = formulas[0];
  DType compute = DType::float32;
  Sample out;
  Sample inputs[3];  ///< without a tensor, the number `stored[0]`
};

Call random_call(Dice& dice) {
  Call call{
      formulas[dice.below(std::size(formulas))], static_cast<DType>(1 + dice.below(7)), {}, {}};
  const bool mixed = dice.one_in(2);
  const bool flat = dice.one_in(5);
  const auto sample = [&](const Shape& shape) {
    const DType dtype = mixed ? static_cast<DType>(dice.below(8)) : call.compute;
    return Sample(dice, flat ? Layout::contiguous(shape) : dice.layout(shape), dtype);
  };
  const Shape shape = random_shape(dice);
  call.out = sample(shape);
  for (int k = 0; k < 3; ++k) {
    if (k >= call.formula.arity || dice.one_in(6)) {
      call.inputs[k].stored = {dice.below(15)};
    } else {
      call.inputs[k] = dice.one_in(8) ? call.out : sample(broadcast_source(dice, shape));
    }
  }
  return call;
}

/// The storage of the result, as it must be afterwards.
Tensor expected_storage(const Call& call) {
  const Tensor& out = call.out.tensor;
  std::vector<std::int64_t> from[3];
  for (int k = 0; k < 3; ++k) {
    const Tensor& input = call.inputs[k].tensor;
    from[k] = offsets_of((input.defined() ? input.layout() : Layout()).expand(out.shape()));
  }
  std::vector<int> stored = call.out.stored;
  std::size_t i = 0;
  for (const std::int64_t to : offsets_of(out.layout())) {
    const auto input = [&](int k) { return call.inputs[k].stored[from[k][i]]; };
    stored[to] = call.formula.naive(input(0), input(1), input(2));
    ++i;
  }
  return Sample::holding(stored, out.dtype());
}

void run(const Call& call) {
  std::vector<MapInput> inputs;
  for (const Sample& input : std::span(call.inputs, call.formula.arity)) {
    inputs.push_back(input.tensor.defined() ? MapInput(input.tensor) : MapInput(input.stored[0]));
  }
  const Tensor& out = call.out.tensor;
  if (call.formula.map == Map::identity && inputs[0].tensor != nullptr &&
      !inputs[0].tensor->shares_storage(out)) {
    backend_for(out).copy(*inputs[0].tensor, out);
  } else {
    backend_for(out).map(call.formula.map, call.compute, inputs, out);
  }
}

void check_on_every_target(const Call& call) {
  const Tensor before = Sample::holding(call.out.stored, call.out.tensor.dtype());
  const Tensor expected = expected_storage(call);
  const Storage& storage = call.out.tensor.storage();
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    std::memcpy(storage.data(), before.bytes(), storage.bytes());
    run(call);
    INFO(to_string(target), " ", to_string(call.out.tensor.shape()));
    REQUIRE(std::memcmp(storage.data(), expected.bytes(), storage.bytes()) == 0);
  }
}

}  // namespace

TEST_CASE("maps and copies agree with a naive loop, and write nowhere else" *
          doctest::test_suite("threads")) {
  const test::RestoreSettings restore;
  for (const int threads : {1, 2, 5}) {
    set_num_threads(threads);
    for (int seed = 1000 * threads; seed < 1000 * (threads + 1); ++seed) {
      CAPTURE(seed);
      Dice dice(seed);
      check_on_every_target(random_call(dice));
    }
  }
}

TEST_CASE("results large enough to bypass the cache are right, flat or broadcast") {
  const test::RestoreSettings restore;
  Dice dice(0);
  const Shape shape{2049, 1027};
  Call call{
      formulas[2], DType::float64, Sample(dice, Layout::contiguous(shape), DType::float64), {}};
  call.inputs[1].stored = call.inputs[2].stored = {3};
  for (const Shape& source : {shape, Shape{1027}}) {
    call.inputs[0] = Sample(dice, Layout::contiguous(source), DType::float64);
    check_on_every_target(call);
  }
}

TEST_CASE("bools stay 0 or 1, and a formula that a dtype lacks is refused") {
  const Tensor flags = Sample::holding({0, 1, 1}, DType::boolean);
  map_into(flags, Map::add, {flags, flags});
  CHECK(std::memcmp(flags.bytes(), "\0\1\1", 3) == 0);
  CHECK_THROWS_AS(map_into(flags, Map::exp, {flags}), Error);
}
