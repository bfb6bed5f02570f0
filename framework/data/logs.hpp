#pragma once

// Logs of a run's numbers. Each call reaches the file before it returns, so a killed run loses
// nothing, and the file can be watched while it grows.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/data/metrics.hpp"

namespace ember::detail {
class LogFile;
}

namespace ember::data {

/// The options of `CsvLog` and `SummaryWriter`.
struct LogOptions {
  /// Discards what earlier runs logged at this step and after it. A resumed run gives the first
  /// step that it will log, so that no step appears twice. Without it, a log only grows.
  std::optional<std::int64_t> purge_step = {};
};

/// Text as one cell of a CSV or TSV file, in quotes where it needs them. What a spreadsheet would
/// take for a formula gets an apostrophe before it, and bytes that are not UTF-8 are spelled out.
[[nodiscard]] std::string csv_cell(std::string_view text, char delimiter = ',');

/// A CSV file with a column "step" and one for each name, as `csv_cell` writes it. An existing log
/// must have those columns.
class CsvLog {
 public:
  CsvLog(const std::string& path, std::vector<std::string> columns, const LogOptions& options = {});

  /// Adds a row. A column that `values` does not name stays empty.
  void write(std::int64_t step, const Scalars& values);

 private:
  std::vector<std::string> columns_;
  std::shared_ptr<detail::LogFile> file_;
};

/// Scalars for `tensorboard --logdir FOLDER`. Each writer adds a file of its own to the folder.
class SummaryWriter {
 public:
  explicit SummaryWriter(const std::string& log_dir, const LogOptions& options = {});

  /// Adds a point to the curve of that name. TensorBoard keeps it as float32.
  void add_scalar(const std::string& tag, double value, std::int64_t step);
  /// Adds a point to each of the curves, like a row of a `CsvLog`.
  void write(std::int64_t step, const Scalars& values);

 private:
  std::shared_ptr<detail::LogFile> file_;
};

}  // namespace ember::data
