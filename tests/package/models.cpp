// A user's program on ember::models.

#include <ember.hpp>

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "examples/models/bert.hpp"
#include "examples/models/language_model.hpp"
#include "examples/models/llama.hpp"
#include "examples/models/tokenizer.hpp"

int main() {
  const std::string text = "Café, 二匹の猫";
  example::Tokenizer::of_characters(text).save("tokenizer");
  const auto tokenizer = example::Tokenizer::load("tokenizer");
  const example::Ids ids = tokenizer.encode(text);
  const ember::Variable batch = ember::from_values(ids).unsqueeze(0);

  const example::Bert encoder({.vocabulary = tokenizer.size(),
                               .positions = 16,
                               .width = 8,
                               .inner_width = 16,
                               .layers = 1,
                               .heads = 2});
  const example::LanguageModel writer{
      tokenizer,
      std::make_unique<example::Llama>(example::LlamaConfig{.vocabulary = tokenizer.size(),
                                                            .context = 16,
                                                            .width = 8,
                                                            .hidden_width = 16,
                                                            .layers = 1,
                                                            .heads = 2,
                                                            .key_heads = 1,
                                                            .head_width = 4,
                                                            .frequencies = {1, 0.01}})};
  const example::Ids written = writer.generate(ids, {.tokens = 3}, [](std::string_view) {}).ids;

  const bool works = tokenizer.decode(ids) == text &&
                     encoder(batch).shape() == ember::Shape{1, 10, 8} && written.size() == 3;
  if (!works) std::fputs("ember::models gave a wrong result\n", stderr);
  return works ? 0 : 1;
}
