// 8-bit layers are held to float layers that have their dequantized weights.

#include <limits>

#include "tests/support/checks.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

using nn::QuantizedEmbeddingBag;
using nn::QuantizedLinear;

double relative_distance(const Variable& actual, const Variable& expected) {
  const Variable exact = expected.detach().to(DType::float64);
  return (vector_norm(actual.detach() - exact) / vector_norm(exact)).item<double>();
}

TEST_CASE("an 8-bit weight is within half a step of its group") {
  const nn::Linear layer(40, 3);
  layer.weight.detach().narrow(1, 16, 16) *= 1000;
  layer.weight.detach().narrow(1, 32, 8).fill_(0.3);
  const QuantizedLinear small = QuantizedLinear::from_float(layer, {.group_size = 16});
  CHECK(small.codes.dtype() == DType::uint8);
  CHECK(small.scale_offset.shape() == Shape{3, 3, 2});
  const Variables errors = split(abs(small.dequantize() - layer.weight.detach()), 16, 1);
  const Variables groups = split(layer.weight.detach(), 16, 1);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const Variable step = (amax(groups[i], 1) - amin(groups[i], 1)) / 255;
    CHECK(all(amax(errors[i], 1) <= 0.501 * step).item<bool>());
  }
}

TEST_CASE("QuantizedLinear and its gradient are those of its dequantized weight") {
  const RestoreSettings restore;
  for (const std::int64_t columns : {1, 37, 300}) {
    const QuantizedLinear small =
        QuantizedLinear::from_float(nn::Linear(columns, 23), {.group_size = 32});
    for (const std::int64_t rows : {1, 7, 45}) {
      for (const DType dtype : {DType::bfloat16, DType::float32}) {
        const Variable x = randn({rows, columns}, {.dtype = dtype, .requires_grad = true});
        const Variable g = randn({rows, 23}, {.dtype = dtype});
        const Variable weight = small.dequantize(DType::float64);
        const Variable wide = x.to(DType::float64);
        const Variable exact = linear(wide, weight, small.bias.to(DType::float64));
        for (const SimdTarget target : supported_simd_targets()) {
          INFO(rows, " x ", columns, " in ", dtype, " on ", to_string(target));
          set_simd_target(target);
          const double bound = dtype == DType::float32 ? 1e-6 : 0x1p-7;
          const Variable y = small(x);
          CHECK(y.dtype() == dtype);
          CHECK(relative_distance(y, exact) < bound);
          CHECK(relative_distance(grad({y}, {x}, {.grad_outputs = {g}})[0],
                                  matmul(g.to(DType::float64), weight)) < 4 * bound);
        }
      }
    }
  }
}

TEST_CASE("QuantizedLinear has the same bits on any number of threads, and follows Autocast") {
  const RestoreSettings restore;
  const QuantizedLinear small = QuantizedLinear::from_float(nn::Linear(700, 1700));
  for (const std::int64_t rows : {3, 40}) {
    const Variable x = randn({rows, 700});
    set_num_threads(1);
    const Numbers alone = numbers(small(x));
    set_num_threads(3);
    CHECK((numbers(small(x)) == alone));
    const Numbers narrow = numbers(small(x.to(DType::bfloat16)));
    const Autocast mixed;
    CHECK((numbers(small(x)) == narrow));
  }
}

TEST_CASE("QuantizedEmbeddingBag is its dequantized table, in every mode") {
  const RestoreSettings restore;
  const Variable ids = ints({4, 0, 4, 7, 2, 2, 9});
  const Variable offsets = ints({0, 3, 3, 4, 7});
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
      for (const std::int64_t width : {1, 19, 150}) {
        const auto small = QuantizedEmbeddingBag::from_float(nn::EmbeddingBag(
            10, width, {.mode = mode, .include_last_offset = true, .padding_idx = 7}));
        for (const Variable& scales : {Variable(), randn({7}, {.requires_grad = true})}) {
          const Variable y = small(ids, offsets, scales);
          const Variable exact = embedding_bag(ids, small.dequantize(), offsets,
                                               {.mode = mode,
                                                .per_sample_weights = scales,
                                                .include_last_offset = true,
                                                .padding_idx = 7});
          CHECK(check_close(y, exact));
          if (scales.defined())
            CHECK(check_close(grad(y.sum(), {scales})[0], grad(exact.sum(), {scales})[0]));
        }
      }
    }
  }
}

TEST_CASE("8-bit layers save and load, and keep float32 scales in a bfloat16 model") {
  QuantizedLinear layer = QuantizedLinear::from_float(nn::Linear(200, 5));
  auto table = QuantizedEmbeddingBag::from_float(nn::EmbeddingBag(6, 200));
  QuantizedLinear other_layer(200, 5);
  QuantizedEmbeddingBag other_table(6, 200);
  other_layer.load_state_dict(layer.state_dict());
  other_table.load_state_dict(table.state_dict());
  const Variable ids = randint(0, 6, {3, 2});
  CHECK(numbers(other_layer(other_table(ids))) == numbers(layer(table(ids))));
  CHECK_REFUSED(QuantizedLinear(200, 5, {.group_size = 64}).load_state_dict(layer.state_dict()),
                "scale_offset");

  layer.to(DType::bfloat16);
  table.to(DType::bfloat16);
  CHECK(layer(table(ids)).dtype() == DType::bfloat16);
  CHECK(numbers(layer.dequantize()) == numbers(other_layer.dequantize()));
  CHECK(layer.parameters().empty());
}

TEST_CASE("8-bit layers refuse a state that is not finite") {
  nn::QuantizedLinear layer(16, 2);
  nn::QuantizedEmbeddingBag table(2, 16);
  for (nn::Module* module : std::initializer_list<nn::Module*>{&layer, &table}) {
    StateDict state = module->state_dict();
    state["scale_offset"] = state["scale_offset"] + INFINITY;
    CHECK_REFUSED(module->load_state_dict(state), "scale_offset holds a number that is not finite");
  }
}

TEST_CASE("8-bit layers refuse what they cannot hold or take") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (const double bad : {infinity, -infinity, std::numeric_limits<double>::quiet_NaN()}) {
    const nn::Linear layer(20, 2);
    const nn::EmbeddingBag table(2, 20);
    layer.weight.detach()[1][17] = bad;
    table.weight.detach()[1][17] = bad;
    CHECK_REFUSED(QuantizedLinear::from_float(layer), "must be finite");
    CHECK_REFUSED(QuantizedEmbeddingBag::from_float(table), "must be finite");
  }
  CHECK_REFUSED(QuantizedLinear(8, 2, {.group_size = 24}), "power of two");
  CHECK_REFUSED(QuantizedLinear(8, 2)(ones({3, 7})), "[..., 8]");
  CHECK_REFUSED(QuantizedEmbeddingBag(8, 2)(ints({8}).view({1, 1})), "outside a table of 8 rows");
}

}  // namespace
}  // namespace ember::test
