// What the real cuDNN chooses for the graphs of convolution and attention, on a pretended H100.

#include <cudnn.h>

#include <cstdlib>

#include "tests/cuda/attention_cases.hpp"
#include "tests/cuda/gpu_settings.hpp"
#include "tests/emulator/emulator.hpp"
#include "tests/emulator/vendor/calls.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr bool has_frontend = HAS_CUDNN_FRONTEND != 0;

Variable unwritten(const Shape& shape, DType dtype = DType::bfloat16) {
  return empty(shape, {dtype, Device::cuda()}).requires_grad_();
}

/// Since the last look at them.
emulator::Calls executions() {
  return std::exchange(emulator::vendor_calls()["cudnnBackendExecute"], {});
}
int plans_built() {
  return std::exchange(emulator::vendor_calls()["cudnnBackendFinalize"], {}).count;
}

/// The engines of a convolution's output, and of the gradients of its input and of its weight.
std::array<emulator::Arguments, 3> engines_of(const Variable& x, const Variable& weight,
                                              const ConvOptions& options) {
  std::array<emulator::Arguments, 3> engines;
  const Variable y = conv2d(x, weight, {}, options);
  engines[0] = executions().last;
  const Variable upstream = empty(y.shape(), {y.dtype(), y.device()});
  for (const int i : {1, 2}) {
    const Variable wanted = i == 1 ? x : weight;
    const Variable again =
        conv2d(i == 1 ? x : x.detach(), i == 1 ? weight.detach() : weight, {}, options);
    (void)grad({again}, {wanted}, {.grad_outputs = {upstream}});
    const emulator::Calls calls = executions();
    REQUIRE(calls.count == 2);
    engines[i] = calls.last;
  }
  return engines;
}

bool has_note(const emulator::Arguments& engine, cudnnBackendNumericalNote_t note) {
  return (engine.at("notes") & (1 << note)) != 0;
}

struct FreshGraphs : RestoreGpuSettings {
  FreshGraphs() { emulator::vendor_calls().clear(); }
};

/// For real sizes, which are planned and never computed.
class PlansOnly : FreshGraphs {
 public:
  PlansOnly() { emulator::set_stream_mode(emulator::StreamMode::dropped); }
  PlansOnly(const PlansOnly&) = delete;
  PlansOnly& operator=(const PlansOnly&) = delete;
  ~PlansOnly() {
    empty_cache(Device::cuda());
    emulator::set_stream_mode(mode_);
  }

 private:
  emulator::StreamMode mode_ = emulator::stream_mode();
};

}  // namespace

TEST_CASE_FIXTURE(PlansOnly, "convolutions use tensor cores, in float32 only if TF32 is allowed") {
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    for (const bool tf32 : {false, true}) {
      INFO(dtype, ", TF32 ", tf32);
      set_allow_tf32(tf32);
      for (const auto& engine : engines_of(unwritten({32, 64, 56, 56}, dtype),
                                           unwritten({64, 64, 3, 3}, dtype), {.padding = 1})) {
        CHECK(has_note(engine, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ==
              (tf32 || dtype != DType::float32));
        CHECK(!has_note(engine, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS));
        CHECK(!has_note(engine, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION));
      }
    }
  }
}

TEST_CASE_FIXTURE(PlansOnly, "cuDNN takes uneven padding, and more than 2^31 elements") {
  const Environment strict("EMBER_REQUIRE_CUDNN", "1");
  (void)engines_of(unwritten({2, 4, 9, 9}), unwritten({4, 4, 2, 4}), {.padding = Padding::same});
  for (const auto& engine :
       engines_of(unwritten({33, 64, 1024, 1024}), unwritten({8, 64, 3, 3}), {.padding = 1}))
    CHECK(!has_note(engine, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION));
}

TEST_CASE_FIXTURE(PlansOnly, "a convolution is planned once, and compiled only if it is large") {
  for (const std::int64_t batch : {1, 32}) {
    for (const int plans : {1, 0}) {
      (void)conv2d(unwritten({batch, 96, 57, 56}), unwritten({96, 1, 3, 3}), {}, {.groups = 96});
      CHECK(plans_built() == plans);
      CHECK(executions().last.at("compiled") == (batch == 1 ? 0 : 1));
    }
  }
}

TEST_CASE_FIXTURE(PlansOnly, "the cache of plans is bounded") {
  const Environment no_engines("EMBER_CUDNN_ENGINES", "none");  // which makes planning quick
  const Variable weight = unwritten({1, 1, 1});
  (void)conv1d(unwritten({7, 1, 1}), weight);
  for (std::int64_t width = 2; width < 4100; ++width)
    (void)conv1d(unwritten({7, 1, width}), weight);
  unsetenv("EMBER_CUDNN_ENGINES");
  (void)conv1d(unwritten({7, 1, 1}), weight);
  CHECK(executions().count == 1);
}

TEST_CASE_FIXTURE(PlansOnly, "without memory for a workspace, the next engine runs") {
  const Variable x = unwritten({256, 64, 112, 112});
  const Variable weight = unwritten({64, 64, 3, 3});
  const auto workspace_bytes = [&] {
    (void)conv2d(x, weight, {}, {.padding = 1});
    return executions().last.at("workspace");
  };
  const std::int64_t wanted = workspace_bytes();
  REQUIRE(wanted > 2 * x.numel());

  std::vector<Variable> ballast{unwritten(x.shape())};  // keeps the place of the result
  empty_cache(Device::cuda());
  for (std::int64_t bytes = std::int64_t{1} << 36; bytes > wanted / 8; bytes /= 2) {
    try {
      for (;;) ballast.push_back(unwritten({bytes / 2}));
    } catch (const Error&) {
      continue;
    }
  }
  ballast[0] = Variable();
  const Warnings warnings;
  CHECK(workspace_bytes() < wanted);
  CHECK(warnings.only("no memory for a workspace"));
  ballast.clear();
  CHECK(workspace_bytes() == wanted);
}

TEST_CASE_FIXTURE(FreshGraphs, "without an engine a plain kernel convolves, unless it must not") {
  const Environment no_engines("EMBER_CUDNN_ENGINES", "none");
  const auto convolved = [](const Variables& x) {
    return Variables{conv2d(x[0], x[1], {}, {.stride = {2, 1}, .padding = {1, 2}, .groups = 2})};
  };
  for (const DType dtype : {DType::float16, DType::bfloat16})
    check_against_cpu(convolved,
                      {whole_numbers({3, 4, 11, 13}, dtype), whole_numbers({6, 2, 3, 2}, dtype)});
  CHECK(executions().count == 0);
  const Environment strict("EMBER_REQUIRE_CUDNN", "1");
  CHECK_THROWS_WITH_AS((void)convolved({unwritten({3, 4, 11, 13}), unwritten({6, 2, 3, 2})}),
                       doctest::Contains("does not run on cuDNN"), Error);
}

TEST_CASE_FIXTURE(PlansOnly, "cuDNN attends, forward and backward, where it computes the same") {
  const auto graphs_in = [](const AttentionCase& attention, DType dtype) {
    Variables inputs;
    for (const Shape& shape : attention.shapes) inputs.push_back(unwritten(shape, dtype));
    attention.compute(inputs)[0].sum().backward();
    return executions().count;
  };
  for (const AttentionCase& attention : flash_attention_cases()) {
    INFO(attention.name);
    CHECK(graphs_in(attention, DType::bfloat16) == (has_frontend ? 2 : 0));
  }
  for (const AttentionCase& attention : tiled_attention_cases()) {
    INFO(attention.name);
    CHECK(graphs_in(attention, DType::bfloat16) == 0);
  }
  CHECK(graphs_in(flash_attention_cases()[0], DType::float32) == 0);
  set_allow_tf32(true);
  CHECK(graphs_in(flash_attention_cases()[0], DType::float32) == (has_frontend ? 1 : 0));
}

TEST_CASE_FIXTURE(PlansOnly, "cuDNN reads heads in place" * doctest::skip(!has_frontend)) {
  for (const AttentionCase& attention : {flash_attention_cases()[0], flash_attention_cases()[1]}) {
    Variables inputs;
    for (const Shape& shape : attention.shapes) inputs.push_back(unwritten(shape));
    emulator::counts() = {};
    (void)attention.compute(inputs);
    CHECK_MESSAGE(emulator::counts().launches == 2, attention.name);  // with the statistics' copy
  }
}

TEST_CASE_FIXTURE(PlansOnly, "decoding compiles no kernels") {
  const Variable cache = unwritten({1, 12, 256, 64});
  for (std::int64_t length = 120; length < 136; ++length) {
    const Variable seen = cache.narrow(2, 0, length);
    (void)scaled_dot_product_attention(unwritten({1, 12, 1, 64}), seen, seen);
  }
  CHECK(plans_built() == 0);
}

TEST_CASE_FIXTURE(PlansOnly, "on long sequences heads take turns" * doctest::skip(!has_frontend)) {
  const Variable x = unwritten({2, 16, 8192, 64});
  scaled_dot_product_attention(x, x, x, {.is_causal = true}).sum().backward();
  const emulator::Calls calls = executions();
  CHECK(calls.count == 1 + 4);
  CHECK(calls.last.at("workspace") < 1100 << 20);  // all at once would take 4 GiB
}

TEST_CASE_FIXTURE(FreshGraphs, "either pass of attention may be declined without the other" *
                                   doctest::skip(!has_frontend)) {
  for (const bool declines_forward : {true, false}) {
    const auto attend = [=](const Variables& x) {
      const auto allow = [](bool is_allowed) {
        is_allowed ? unsetenv("EMBER_CUDNN_ENGINES") : setenv("EMBER_CUDNN_ENGINES", "none", 1);
      };
      allow(!declines_forward);
      // Each round has a scale, and so plans, of its own.
      Variables results =
          attention_with({.is_causal = true, .scale = declines_forward ? 0.3 : 0.4})(x);
      allow(declines_forward);
      return results;
    };
    const Environment restored("EMBER_CUDNN_ENGINES", "none");
    manual_seed(0);
    const AttentionCase attention{"", {{2, 192, 8}, {2, 192, 8}, {2, 192, 8}}, attend};
    check_against_cpu(attend, attention.draw(DType::float16), {.rtol = 0, .atol = 0x1p-6});
    CHECK(executions().count == 1);
  }
}
