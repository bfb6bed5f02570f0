#pragma once

// Formats the text of a Progress.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace ember::detail {

/// A loop at one moment.
struct ProgressStatus {
  std::string label;
  std::int64_t total = 0;    ///< INT64_MAX if it is not known
  std::int64_t initial = 0;  ///< done before the clock started
  std::int64_t done = 0;
  double seconds = 0;
  bool finished = false;
  std::vector<std::pair<std::string, double>> values = {};
};

/// Such as "epoch 1:  25%  100/400  loss 1.2500  50.0/s  6.0s left".
[[nodiscard]] std::string progress_line(const ProgressStatus& status);

/// The same around a bar, in at most `columns` characters. Without `unicode` the bar is ASCII.
[[nodiscard]] std::string progress_bar(const ProgressStatus& status, int columns, bool unicode);

}  // namespace ember::detail
