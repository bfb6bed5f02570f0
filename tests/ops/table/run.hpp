#pragma once

#include <cstdint>
#include <string>

#include "framework/core/device.hpp"

namespace ember::table {

/// What the command line asks for.
struct Run {
  Device device;
  /// The elements of a large sample. The CPU's kernels give a thread up to 65536 at a time.
  std::int64_t large = 140'000;
};

[[nodiscard]] const Run& this_run();

/// Answers bench/sweep until standard input ends, and saves each sample to `path`.
void serve_sweep(const std::string& path);

}  // namespace ember::table
