// Layer and RMS norm, whose kernels depend on the width and the alignment of the rows.

#include "tests/cuda/against_cpu.hpp"

namespace ember::test {
namespace {

/// Of the input, the weight and the bias, each without its first `shift` elements.
void check_row_norms(DType dtype, std::int64_t rows, std::int64_t width, std::int64_t shift,
                     bool input_needs_grad = true) {
  INFO(dtype, ", ", rows, " rows of ", width, ", shifted by ", shift);
  const Variables inputs{randn({rows * width + shift}).to(dtype), randn({width + shift}).to(dtype),
                         randn({width + shift}).to(dtype)};
  // 16-bit results may round to neighbours. The gradients of weights are sums over the rows.
  const double unit = dtype == DType::float64   ? 1e-12
                      : dtype == DType::float32 ? 1e-5
                      : dtype == DType::float16 ? 0x1p-10
                                                : 0x1p-7;
  for (const bool is_rms : {false, true}) {
    const auto normalized = [=](const Variables& in) {
      const Variable all = input_needs_grad ? in[0] : in[0].detach();
      const Variable x = all.narrow(0, shift, rows * width).reshape({rows, width});
      const Variable weight = in[1].narrow(0, shift, width);
      return Variables{is_rms ? rms_norm(x, width, {weight})
                              : layer_norm(x, width, {weight, in[2].narrow(0, shift, width)})};
    };
    check_against_cpu(normalized, inputs,
                      {.rtol = unit, .atol = std::min(unit, 1e-5) * std::sqrt(rows)});
  }
}

TEST_CASE("layer and RMS norm of odd, misaligned and long rows, in every dtype") {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const std::int64_t longest_in_registers = 16384 / size_of(dtype);
    check_row_norms(dtype, 11, 7, 0);
    check_row_norms(dtype, 3, 768, 0);
    check_row_norms(dtype, 3, 264, 1);
    check_row_norms(dtype, 2, longest_in_registers, 0);
    check_row_norms(dtype, 2, longest_in_registers + 3, 0);
  }
}

TEST_CASE("the gradients of a norm's weights, over more rows than the blocks take at once") {
  check_row_norms(DType::float64, 260, 1026, 0, false);
  check_row_norms(DType::float64, 17, 2050, 0, false);
}

}  // namespace
}  // namespace ember::test
