#pragma once

#include <string>

#include "tests/cuda/against_cpu.hpp"

namespace ember::test {

struct AttentionCase {
  std::string name;
  std::vector<Shape> shapes;
  Computation compute;

  [[nodiscard]] Variables draw(DType dtype) const {
    Variables inputs;
    for (const Shape& shape : shapes) inputs.push_back(randn(shape).to(dtype));
    return inputs;
  }
};

inline Computation attention_with(const AttentionOptions& options) {
  return [=](const Variables& x) {
    manual_seed(1);
    return Variables{scaled_dot_product_attention(x[0], x[1], x[2], options)};
  };
}

/// cuDNN takes these. In the first, heads are split off one projection, as in GPT-2.
inline std::vector<AttentionCase> flash_attention_cases() {
  const auto by_heads = [](const Variables& x) {
    return attention_with({.is_causal = true, .enable_gqa = true})(
        {x[0].transpose(1, 2), x[1].transpose(1, 2), x[2].transpose(1, 2)});
  };
  const auto projected = [=](const Variables& x) {
    return by_heads({x[0].select(2, 0), x[0].select(2, 1), x[0].select(2, 2)});
  };
  const auto unaligned = [](const Variables& x) {
    return attention_with({})({x[0].narrow(1, 1, 8), x[1].narrow(1, 0, 8), x[2]});
  };
  return {{"one projection", {{2, 64, 3, 2, 16}}, projected},
          {"grouped queries", {{2, 64, 4, 8}, {2, 64, 2, 8}, {2, 64, 2, 8}}, by_heads},
          {"keys that a batch shares", {{2, 2, 64, 8}, {2, 64, 8}, {64, 8}}, attention_with({})},
          {"unaligned rows", {{64, 16}, {64, 9}, {64, 8}}, unaligned},
          {"other keys than queries",
           {{2, 128, 8}, {2, 64, 8}, {2, 64, 16}},
           attention_with({.scale = 0.75})},
          {"after a cache",
           {{64, 8}, {192, 8}, {192, 8}},
           attention_with({.is_causal = true, .causal_offset = 128})},
          {"an offset that hides nothing",
           {{64, 8}, {64, 8}, {64, 8}},
           attention_with({.is_causal = true, .causal_offset = 63})}};
}

/// Each differs in one way from what cuDNN takes.
inline std::vector<AttentionCase> tiled_attention_cases() {
  const std::vector<Shape> square(3, {64, 8});
  const auto blind_rows = [](const Variables& x) {
    return attention_with({.attn_mask = tril(ones({64, 64}, {DType::boolean, x[0].device()}), -3)})(
        x);
  };
  return {{"dropout", square, attention_with({.dropout_p = 0.25})},
          {"queries that see no key", square, blind_rows},
          {"a negative scale", square, attention_with({.is_causal = true, .scale = -0.5})},
          {"an offset", square, attention_with({.is_causal = true, .causal_offset = 62})},
          {"unseen keys", {{64, 8}, {128, 8}, {128, 8}}, attention_with({.is_causal = true})},
          {"a ragged length", {{64, 8}, {65, 8}, {65, 8}}, attention_with({})},
          {"a ragged width", {{64, 8}, {64, 8}, {64, 12}}, attention_with({})}};
}

}  // namespace ember::test
