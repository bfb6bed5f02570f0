#pragma once

// What text_classifier is asked to do: its options, and the texts that they name.

#include <cstdint>
#include <string>
#include <vector>

#include "documents.hpp"
#include "framework/io/state_dict.hpp"
#include "wordnet.hpp"

namespace example {

/// Whatever a model or a checkpoint needs besides its tensors.
struct TextSettings {
  std::string train;  ///< empty for WordNet
  std::string data = wordnet::default_folder;
  std::string test;
  std::int64_t test_every = 10;
  std::string predict;
  FileFormat format;

  std::string save;
  std::string load;
  std::string checkpoint = "text_classifier.checkpoint";
  bool resume = false;
  ember::Device device;

  // The data decides what is left at 0.
  std::int64_t buckets = 0;
  std::int64_t width = 64;
  std::int64_t batch_size = 0;
  std::int64_t epochs = 0;
  double lr = 0.1;
  std::int64_t seed = 0;

  std::vector<std::string> labels;
  std::uint64_t training_hash = 0;

  [[nodiscard]] ember::StateDict state_dict() const;
  void load_state_dict(const ember::StateDict& state);
};

struct TextTask {
  TextSettings settings;
  Documents training;
  Documents testing;
  Documents unlabelled;
};

/// Parses the command line and reads every file that it names, so that no mistake comes to light
/// only after training. `--load` and `--resume` take their settings from the file.
[[nodiscard]] TextTask read_text_task(int argc, const char* const* argv);

}  // namespace example
