#pragma once

// What the gpt example is asked to do.

#include <cstdint>
#include <string>

#include "examples/support/wordnet.hpp"
#include "language_model.hpp"

namespace example {

/// What decides a run's weights. A checkpoint holds it.
struct Recipe {
  std::string model;  ///< empty for a new one
  std::string text;   ///< empty for WordNet
  std::string encoding;
  std::string data = wordnet::default_folder;
  GptConfig sizes = {.context = 128, .width = 128, .layers = 4, .heads = 4};

  // What is left at 0 depends on whether the model is new.
  std::int64_t steps = 0;
  std::int64_t batch_size = 0;
  double lr = 0;
  std::int64_t seed = 0;
  std::uint64_t text_hash = 0;
  bool mixed = false;

  [[nodiscard]] ember::StateDict state_dict() const;
  void load_state_dict(const ember::StateDict& state);
};

struct GptTask {
  Recipe recipe;
  std::string text;  ///< to train on; empty if there is to be no training

  std::string save;
  std::string checkpoint = "gpt.checkpoint";
  std::int64_t checkpoint_every = 250;
  bool resume = false;
  bool force = false;

  std::string prompt;
  Sampling sampling = {.tokens = -1, .temperature = 0.8};
  ember::Device device;
  ember::DType dtype = ember::DType::float32;
};

/// Parses the command line, reads the text, and checks that the results can be saved.
[[nodiscard]] GptTask read_gpt_task(int argc, const char* const* argv);

}  // namespace example
