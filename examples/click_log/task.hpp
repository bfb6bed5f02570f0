#pragma once

// `recommender` on a user's own log: training, testing, exporting and scoring.

#include <cstdint>
#include <string>

#include "../support/command_line.hpp"

namespace example::click_log {

/// The options that a generated log has too.
struct Training {
  std::int64_t width = 16;
  std::int64_t batch_size = 2048;
  double lr = 0.1;
  std::int64_t seed = 0;
  ember::Device device;
};

struct Task {
  std::string train;
  std::string label = "label";
  std::string threshold;
  std::string categorical;
  std::string bags;
  std::string separator = "|";
  std::string numeric;
  std::int64_t buckets = 100'000;
  std::int64_t epochs = 0;
  std::int64_t shuffle_buffer = 50'000;
  std::string encoding;
  std::string checkpoint = "recommender.checkpoint";
  std::int64_t checkpoint_every = 10'000;
  bool resume = false;
  std::string save;
  std::string load;
  std::string export_to;
  std::string test;
  std::string score;

  void add_options(CommandLine& cli);
  /// Refuses options that do not go together, and says whether a log of the user's is meant.
  [[nodiscard]] bool is_asked_for(const CommandLine& cli) const;
  void run(Training training) const;
};

}  // namespace example::click_log
