// Attention in the shapes that cuDNN takes, and beside them.

#include "tests/cuda/attention_cases.hpp"
#include "tests/cuda/gpu_settings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// Against float32 on the CPU. The weights, their gradients and the results are each rounded once.
void check_attention(const AttentionCase& attention, DType dtype, double step) {
  INFO(attention.name, " in ", dtype);
  manual_seed(0);
  const Variables inputs = attention.draw(dtype);
  Variables wide;
  for (const Variable& input : inputs) wide.push_back(input.to(DType::float32));
  const Variables expected = outcome_on(Device::cpu(), attention.compute, wide);
  const Variables actual = outcome_on(Device::cuda(), attention.compute, inputs);
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double atol = 3 * step * amax(abs(expected[i])).item<double>();
    CHECK(check_close(actual[i], expected[i], {.rtol = 0, .atol = atol, .check_dtype = false}));
  }
}

}  // namespace

TEST_CASE("flash attention agrees with the CPU") {
  const Environment strict("EMBER_REQUIRE_CUDNN", HAS_CUDNN_FRONTEND ? "1" : "0");
  for (const AttentionCase& attention : flash_attention_cases())
    check_attention(attention, DType::bfloat16, 0x1p-7);
  check_attention(flash_attention_cases()[0], DType::float16, 0x1p-10);
}

TEST_CASE("attention that cuDNN would compute otherwise agrees with the CPU") {
  for (const AttentionCase& attention : tiled_attention_cases())
    check_attention(attention, DType::bfloat16, 0x1p-7);
}

TEST_CASE_FIXTURE(RestoreGpuSettings, "attention in TF32, which may be forbidden before backward") {
  AttentionCase attention = flash_attention_cases()[0];
  attention.compute = [compute = attention.compute](const Variables& x) {
    set_allow_tf32(true);
    Variables results = compute(x);
    set_allow_tf32(false);
    return results;
  };
  check_attention(attention, DType::float32, 0x1p-10);
}

TEST_CASE("flash attention repeats bit for bit") {
  const AttentionCase attention = flash_attention_cases()[0];
  const Variables inputs = attention.draw(DType::bfloat16);
  check_all_close(outcome_on(Device::cuda(), attention.compute, inputs),
                  outcome_on(Device::cuda(), attention.compute, inputs), exactly);
}
