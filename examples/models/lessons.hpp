#pragma once

// What a language model learns from: the passages of a text, or examples.

#include <ember.hpp>

#include <cstdint>
#include <functional>
#include <vector>

#include "chat_format.hpp"
#include "decoder.hpp"

namespace example {

struct LessonOptions {
  std::int64_t context = 0;  ///< the most tokens that the network reads at once
  std::int64_t batch_size = 0;
  std::int64_t seed = 0;  ///< of the examples' order
};

struct Lessons {
  /// The inputs of a step. They depend only on its number and on the default generator.
  std::function<ember::Variables(std::int64_t step)> batch;
  ember::Variable (*loss)(const ember::Variables& batch, const Decoder& network) = nullptr;
  /// To judge the network by. They are held out, unless there are too few examples.
  std::vector<ember::Variables> test_batches = {};
  bool is_held_out = true;
  bool has_one_shape = true;  ///< so that a step can be compiled

  std::int64_t tokens = 0;    ///< that are learnt
  std::int64_t cut = 0;       ///< examples that lose their end to the context
  std::int64_t left_out = 0;  ///< examples that have no answer within it
};

/// Passages from anywhere in the text, whose last twentieth is held out.
[[nodiscard]] Lessons passage_lessons(const Ids& text, const LessonOptions& options);

/// The examples in a new order for each pass, with a loss on their answers only. Every twentieth is
/// held out, up to 16 batches of them.
[[nodiscard]] Lessons example_lessons(std::vector<MarkedIds> examples,
                                      const LessonOptions& options);

}  // namespace example
