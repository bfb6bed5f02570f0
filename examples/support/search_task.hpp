#pragma once

// What the search example is asked to do: its options, and the texts that they name.

#include <cstdint>
#include <string>
#include <vector>

#include "documents.hpp"
#include "framework/core/device.hpp"
#include "framework/core/dtype.hpp"

namespace example {

struct SearchSettings {
  std::string model;
  std::string texts;
  std::string query;
  std::string queries;
  std::int64_t top = 5;
  std::string index;
  std::string embeddings;
  FileFormat format;
  std::string query_column = "query";
  std::string query_prompt;  ///< if empty, the model's own
  std::string text_prompt;
  std::int64_t max_length = 0;
  ember::Device device;
  ember::DType dtype = ember::DType::float32;

  std::string pairs;
  std::string save;
  bool force = false;
  bool resume = false;
  std::int64_t epochs = 1;
  std::int64_t batch_size = 32;
  double lr = 2e-5;
  std::int64_t test_every = 10;
  std::int64_t seed = 0;
  bool mixed = false;

  [[nodiscard]] std::string checkpoint() const { return save + "/search.checkpoint"; }
};

struct SearchTask {
  SearchSettings settings;
  Texts texts;
  Texts queries;
  TextPairs pairs;  ///< queries, and a text that answers each
};

/// Parses the command line and reads every file that it names, so that no mistake comes to light
/// only after training.
[[nodiscard]] SearchTask read_search_task(int argc, const char* const* argv);

}  // namespace example
