#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

using Keys = std::vector<std::string>;

struct Tied : nn::Module {
  Variable& input = parameter("input", zeros({2}));
  Variable& output = parameter("output", input);
  Variable& gain = parameter("gain", zeros({1}));
  Variable& count = buffer("count", ints({0}));
};

}  // namespace

TEST_CASE("a non-strict load copies what fits, and returns the rest") {
  Tied model;
  const StateDict state = {{"input", ints({1, 2})}, {"gain", ones({3})}, {"other", ones({1})}};
  CHECK_REFUSED(model.load_state_dict(state),
                "count is missing\n  other is unexpected\n  gain must be dense with shape [1], but "
                "has shape [3]");
  CHECK(numbers(model.input) == Numbers{0, 0});

  const IncompatibleKeys keys = model.load_state_dict(state, {.strict = false});
  CHECK((keys.missing_keys == Keys{"count"}));
  CHECK((keys.unexpected_keys == Keys{"other"}));
  CHECK((keys.misshapen_keys == Keys{"gain"}));
  CHECK(numbers(model.output) == Numbers{1, 2});
  CHECK(numbers(model.gain) == Numbers{0});
}

TEST_CASE("tied weights load from either of their names") {
  Tied model;
  StateDict state = {{"gain", ones({1})}, {"count", ints({3})}};
  CHECK_REFUSED(model.load_state_dict(state), "input is missing\n  output is missing");
  state["output"] = ones({2});
  CHECK(model.load_state_dict(state).empty());
  CHECK(numbers(model.input) == Numbers{1, 1});
}

TEST_CASE("a load is whole in anomaly mode, and from values that borrow the module's memory") {
  Tied model;
  const Variable borrowed_gain = io::from_dlpack(io::to_dlpack(model.gain.detach()));
  const DetectAnomaly detect_anomaly;
  model.load_state_dict({{"count", ints({3})},
                         {"gain", from_values<float>({__builtin_nanf("")})},
                         {"input", borrowed_gain.expand({2})}});
  CHECK(numbers(model.count) == Numbers{3});
  CHECK(numbers(model.input) == Numbers{0, 0});
}
