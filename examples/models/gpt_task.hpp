#pragma once

// What the gpt example is asked to do.

#include <cstdint>
#include <string>
#include <vector>

#include "chat_examples.hpp"
#include "examples/support/wordnet.hpp"
#include "gpt.hpp"
#include "language_model.hpp"

namespace example {

/// What decides a run's weights. A checkpoint holds it.
struct Recipe {
  std::string model;     ///< empty for a new one
  std::string text;      ///< empty for WordNet
  std::string examples;  ///< JSON Lines, in place of a text
  std::string encoding;
  std::string data = wordnet::default_folder;
  GptConfig sizes = {.width = 128, .layers = 4, .heads = 4};

  // What is left at 0 here, and as the context, depends on what is trained.
  std::int64_t steps = 0;
  std::int64_t batch_size = 0;
  double lr = 0;
  std::int64_t seed = 0;
  std::uint64_t text_hash = 0;
  bool mixed = false;
  std::int64_t lora = 0;  ///< the adapters' rank; 0 trains all weights

  [[nodiscard]] bool trains() const { return model.empty() || !text.empty() || !examples.empty(); }
  [[nodiscard]] ember::StateDict state_dict() const;
  void load_state_dict(const ember::StateDict& state);
};

struct GptTask {
  Recipe recipe;
  std::string text;  ///< to train on, unless there are examples
  std::vector<Example> examples;

  std::string save;
  std::string checkpoint = "gpt.checkpoint";
  std::int64_t checkpoint_every = 250;
  bool resume = false;
  bool force = false;

  std::string prompt;
  bool chat = false;
  std::string system;
  bool speed = false;
  Sampling sampling = {.tokens = -1, .temperature = 0.8};
  ember::Device device;
  WeightFormat format;
};

/// Parses the command line, reads the text, and checks that the results can be saved.
[[nodiscard]] GptTask read_gpt_task(int argc, const char* const* argv);

}  // namespace example
