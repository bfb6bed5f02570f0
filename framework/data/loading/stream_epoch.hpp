#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "framework/core/random.hpp"
#include "framework/data/loading/steps.hpp"

namespace ember::detail {

/// How many samples each next one is drawn from.
[[nodiscard]] inline std::int64_t buffer_size_of(const data::LoaderOptions& options) {
  return options.shuffle ? options.shuffle_buffer : 1;
}

/// One rank's steps through a stream. Each rank reads all samples and draws the same order, so they
/// all see the same end.
class StreamEpoch {
 public:
  /// `key` names the epoch. It reads up to `position` at once.
  StreamEpoch(const StreamSource& source, const data::LoaderOptions& options, std::uint64_t key,
              std::int64_t position);

  /// Null beyond the end. Threads may call it at once, each number from 0 on being asked for once.
  /// They take turns to read, and collate side by side.
  [[nodiscard]] std::shared_ptr<LoadedStep> load(std::int64_t number);

 private:
  /// Moves up to `count` samples to the step, and returns how many.
  std::int64_t pick(std::int64_t count);

  const data::LoaderOptions& options_;
  std::uint64_t key_;
  Generator generator_;  ///< of what the stream's reader draws
  std::unique_ptr<StreamSamples> samples_;
  std::int64_t position_ = 0;
  std::int64_t buffered_ = 0;
  bool has_ended_ = false;

  std::mutex mutex_;
  std::condition_variable turn_changed_;
  std::int64_t turn_ = 0;
};

}  // namespace ember::detail
