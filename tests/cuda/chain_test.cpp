// Runs of maps that `compile` joins into one launch.

#include <sstream>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/backend/fuser.hpp"
#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

Variable gpu_randn(const Shape& shape, DType dtype = DType::float32) {
  return randn(shape).to(dtype).to(Device::cuda());
}

/// Checks the bits of replays against eager calls, and returns how many steps the program has.
std::int64_t steps_of_compiled(const StepFunction& function,
                               const std::function<Variables()>& draw) {
  auto compiled = compile(function);
  for (int call = 0; call < 4; ++call) {
    const Variables inputs = draw();
    const Variables actual = compiled(inputs);
    const Variables expected = function(inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO("call ", call, ", result ", i, "\n", compiled);
      CHECK(check_close(actual[i], expected[i], bit_for_bit));
    }
  }
  CHECK(compiled.stats().replays > 0);
  std::stringstream listing;
  listing << compiled;
  std::int64_t steps = 0;
  for (std::string line; std::getline(listing, line);)
    steps += line.find(" [") != std::string::npos && line.starts_with("  ") ? 1 : 0;
  return steps;
}

TEST_CASE("a GPU's chain gives every formula the bits of a map") {
  using namespace detail;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    const Variable special = from_values<float>({0, -0.0F, 1, INFINITY, -INFINITY, NAN}).to(dtype);
    std::vector<Tensor> operands;
    for (int k = 0; k < max_map_inputs; ++k) {
      const Variable picked = special[randint(0, 6, {40})];
      operands.push_back(value_of(cat({picked, randn({21}).to(dtype)}).to(Device::cuda())).tensor);
    }
    const MapInput inputs[] = {operands[0], operands[1], operands[2], operands[3]};
    for (int number = 0; number < static_cast<int>(Map::count); ++number) {
      INFO(dtype, ", map ", number);
      const auto map = static_cast<Map>(number);
      if (map >= Map::bitwise_not && map <= Map::right_shift) continue;  // they take no floats
      const Tensor expected = operands[0].empty_like(dtype);
      backend_for(expected).map(map, dtype, inputs, expected);
      const Tensor actual = operands[0].empty_like(dtype);
      const Chain::Link link{
          map, dtype, {{operands[0]}, {operands[1]}, {operands[2]}, {operands[3]}}, dtype, actual};
      fuser_for(Device::cuda())->chain({actual.numel(), {link}, {}})->run();
      CHECK(check_close(Variable(actual), Variable(expected), bit_for_bit));
    }
  }
}

TEST_CASE("casts, masks, numbers and every kind of broadcast join one chain on a GPU") {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const std::int64_t width : {16, 13}) {
      const auto function = [=](const Variables& in) {
        const Variable hidden = gelu(in[0].to(dtype) * in[1] + in[2]);
        const Variable mask = hidden > 0.1;
        const Variable mixed = where(mask, hidden * 0.3, in[3].transpose(0, 1)).to(DType::float32);
        return Variables{mixed * in[4] + in[5], mask, hidden};
      };
      const auto draw = [=] {
        return Variables{gpu_randn({5, width}, DType::float32),
                         gpu_randn({width}, dtype),
                         gpu_randn({5, 1}, dtype),
                         gpu_randn({width, 5}, dtype),
                         randint(0, 9, {width}).to(Device::cuda()),
                         gpu_randn({5 * width + 1}).narrow(0, 1, 5 * width).reshape({5, width})};
      };
      CHECK(steps_of_compiled(function, draw) == 1);
    }
  }
}

TEST_CASE("a run that is too long for a GPU's chain, or holds too many values, is cut") {
  const auto draw = [] { return Variables{gpu_randn({37}), gpu_randn({37})}; };
  const auto long_run = [](const Variables& in) {
    Variable x = in[0];
    for (int i = 0; i < 20; ++i) x = tanh(x) + in[1];
    return Variables{x};
  };
  CHECK(steps_of_compiled(long_run, draw) == 2);
  const auto many_values = [](const Variables& in) {
    Variables terms;
    for (int i = 0; i < 9; ++i) terms.push_back(in[0] * (i + 0.5));
    Variable x = in[1];
    for (const Variable& term : terms) x = x - term;
    return Variables{x};
  };
  const std::int64_t steps = steps_of_compiled(many_values, draw);
  CHECK((steps > 1 && steps < 6));
}

TEST_CASE("integers, float64 and the host's maps stay out of a GPU's chains") {
  const auto function = [](const Variables& in) {
    const Variable large = in[1] + (std::int64_t{1} << 40);
    return Variables{exp(in[0]) + 1, large, (large + (std::int64_t{1} << 32)).to(DType::bfloat16),
                     exp(in[0].to(DType::float64)), exp(in[2]) + 1};
  };
  const auto draw = [] {
    return Variables{gpu_randn({9}), randint(0, 2, {9}).to(Device::cuda()), randn({9})};
  };
  CHECK(steps_of_compiled(function, draw) == 7);
}

}  // namespace
}  // namespace ember::test
