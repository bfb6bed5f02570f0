#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "framework/data/metrics.hpp"

namespace ember::data {

/// The options of `Progress`.
struct ProgressOptions {
  std::int64_t initial = 0;  ///< steps done before a resume, which do not count towards the rate
  bool disable = false;      ///< shows nothing, as all ranks but one should
};

/// Shows how far a loop has come: a bar with the rate and the time left on a terminal, and a plain
/// line for each quarter in a pipe or a file. It writes to standard error, and any thread may
/// advance it.
///
///     data::Progress bar("epoch 1", steps);
///     for (...) {
///       bar.set("loss", loss.item<double>());
///       bar.advance();
///     }
class Progress {
 public:
  Progress(std::string label, std::int64_t total, const ProgressOptions& options = {});
  /// For a loop of unknown length, as over a stream: the count and the rate, without a bar.
  Progress(std::string label, std::nullopt_t /*total*/, const ProgressOptions& options = {})
      : Progress(std::move(label), INT64_MAX, options) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Counts steps as done.
  void advance(std::int64_t steps = 1);
  /// Shows a named number beside the bar, in place of any earlier one of that name.
  void set(const std::string& name, double value);
  /// The same for several, such as `metrics.means()`.
  void set(const Scalars& values);
  /// Leaves a last line with the time taken, and shows nothing more. The destructor calls it.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ember::data
