#include <cmath>
#include <limits>

#include "tests/support/checks.hpp"
#include "tests/support/multipliers.hpp"
#include "tests/support/settings.hpp"

using namespace ember;
using namespace ember::test;

namespace {

Variable drawn(const Shape& shape) {
  return randn(shape, {.dtype = DType::float64, .requires_grad = true});
}

/// The kernels against attention that is spelled out, under the same seed.
void check_against_plain(const Variables& inputs, const AttentionOptions& options) {
  const Variable& query = inputs[0];
  const Variable& key = inputs[1];
  Variable scores = matmul(query, key.transpose(-1, -2)) / std::sqrt(query.size(-1));
  if (options.attn_mask.defined()) scores = scores + options.attn_mask;
  if (options.is_causal) {
    const Variable last = arange(query.size(-2)).unsqueeze(1) + options.causal_offset;
    scores =
        masked_fill(scores, arange(key.size(-2)) > last, -std::numeric_limits<double>::infinity());
  }
  manual_seed(5);
  const Variable plain = matmul(dropout(softmax(scores, -1), {.p = options.dropout_p}), inputs[2]);
  manual_seed(5);
  const Variable fused = scaled_dot_product_attention(query, key, inputs[2], options);
  CHECK(check_close(fused, plain));

  const Variables upstream{randn_like(plain)};
  const Variables expected = grad({plain}, inputs, {.grad_outputs = upstream});
  for (const bool twin : {true, false}) {
    const Variables found = grad({fused}, inputs, {.grad_outputs = upstream, .create_graph = twin});
    for (std::size_t i = 0; i < inputs.size(); ++i) CHECK(check_close(found[i], expected[i]));
  }
}

}  // namespace

TEST_CASE("attention over many tiles, with offsets, dropout and a learned mask") {
  for (const auto& [queries, keys] : {std::pair(1, 4300), {3, 1100}, {161, 301}}) {
    INFO(queries, " queries and ", keys, " keys");
    // Heads that are split off wider rows.
    const auto heads = [](int length, int width) {
      return drawn({2, length, 2, width}).transpose(1, 2);
    };
    const Variables inputs{heads(queries, 5), heads(keys, 5), heads(keys, 9)};
    const Variable mask = drawn({2, queries, keys});
    check_against_plain(inputs, {.is_causal = true, .causal_offset = keys - queries});
    check_against_plain(inputs, {.dropout_p = 0.3, .is_causal = true, .causal_offset = 7});
    check_against_plain({inputs[0], inputs[1], inputs[2], mask},
                        {.attn_mask = mask, .dropout_p = 0.3});
  }
}

TEST_CASE("16-bit attention is within rounding of float64, over many tiles and splits") {
  const auto outcome = [](const Variables& inputs, DType dtype) {
    Variables x;
    for (const Variable& input : inputs) x.push_back(input.to(dtype).detach().requires_grad_());
    const std::int64_t offset = x[1].size(-2) - x[0].size(-2);
    manual_seed(5);
    const Variable y = scaled_dot_product_attention(
        x[0], x[1], x[2],
        {.attn_mask = x[3], .dropout_p = 0.2, .is_causal = true, .causal_offset = offset});
    Variables results = grad({y}, {x[0], x[1], x[2], x[3]}, {.grad_outputs = {x[4].detach()}});
    results.push_back(y.detach());
    return results;
  };
  // Items, queries, keys and width.
  for (const Shape& size : {Shape{2, 1, 4300, 8}, Shape{17, 33, 40, 64}, Shape{1, 161, 301, 5}}) {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      INFO(size, " in ", dtype);
      const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
        return randn({size[0], rows, columns}).to(dtype);
      };
      const Variables inputs{matrices(size[1], size[3]), matrices(size[2], size[3]),
                             matrices(size[2], 18), matrices(size[1], size[2]),
                             matrices(size[1], 18)};
      const Variables exact = outcome(inputs, DType::float64);
      on_each_multiplier(dtype, [&] {
        const Variables found = outcome(inputs, dtype);
        for (std::size_t i = 0; i < exact.size(); ++i) {
          CHECK(found[i].dtype() == dtype);
          CHECK((vector_norm(found[i] - exact[i]) / vector_norm(exact[i])).item<double>() <
                (dtype == DType::float16 ? 0x1p-11 : 0x1p-8));
        }
      });
    }
  }
}

TEST_CASE("a huge finite mask on every key leaves attention's gradient right") {
  const Variable value = ones({4, 1}, {.requires_grad = true});
  scaled_dot_product_attention(ones({1, 2}), ones({4, 2}), value, {.attn_mask = full({4}, -1e30)})
      .backward();
  CHECK(numbers(value.grad()) == Numbers{0.25, 0.25, 0.25, 0.25});
}

TEST_CASE("attention needs memory in proportion to the length") {
  const RestoreSettings restore;
  set_num_threads(1);
  const auto peak_for = [](std::int64_t length) {
    const Variable x = randn({length, 4}, {.requires_grad = true});
    const Variable padding = (arange(length) % 5 > 0).expand({length, length});
    reset_peak_memory();
    const std::int64_t before = memory_stats().peak_bytes_in_use;
    scaled_dot_product_attention(x, x, x, {.attn_mask = padding, .dropout_p = 0.1})
        .sum()
        .backward();
    return memory_stats().peak_bytes_in_use - before;
  };
  CHECK(peak_for(3000) < 3000 * 3000 / 4);  // a sixteenth of the weights' bytes
}

TEST_CASE("attention leaves the heads side by side, where they came so") {
  const Variable heads = randn({2, 5, 3, 4}).transpose(1, 2);
  CHECK(scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).is_contiguous());
}

TEST_CASE("what attention refuses") {
  const Variable x = ones({3, 2, 4});
  const auto attend = [&](const Variable& key, const AttentionOptions& options = {}) {
    return scaled_dot_product_attention(x, key, key, options);
  };
  CHECK_REFUSED(attend(ones({3, 2, 5})), "expected a query [..., queries, width]");
  CHECK_REFUSED(attend(ones({2, 2, 4})), "scaled_dot_product_attention");
  CHECK_REFUSED(attend(x.to(DType::float64)), "floats of one dtype");
  CHECK_REFUSED(attend(ones({2, 2, 4}), {.enable_gqa = true}), "heads that divides");
  CHECK_REFUSED(attend(x, {.attn_mask = ones({2, 3})}), "broadcast to [3, 2, 2]");
  CHECK_REFUSED(attend(x, {.attn_mask = ints({1, 0})}), "must be bools or floats");
  CHECK_REFUSED(attend(x, {.dropout_p = 2}), "dropout_p must be from 0 to 1");
  CHECK_REFUSED(attend(x, {.causal_offset = 1}), "along with is_causal");
}
