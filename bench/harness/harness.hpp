#pragma once

// The part of a benchmark program that knows neither library: it lists, checks and times workloads.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace bench {

/// The elements of each result of a workload.
using Results = std::vector<std::vector<float>>;

/// The state of a step that goes through `ember::compile`.
struct Compilation {
  std::int64_t replays = 0;
  std::int64_t eager_calls = 0;
  std::int64_t packed_bytes = 0;
  std::function<std::string()> program = {};
};

/// A workload whose data is ready.
struct Workload {
  /// What is timed.
  std::function<void()> step;
  /// Does the same work from the first state, and returns what both libraries must agree on.
  std::function<Results()> results;
  /// The error allowed, relative to an element's magnitude plus its tensor's root mean square.
  double tolerance = 1e-4;
  /// Empty in eager mode.
  std::function<Compilation()> compilation = {};
  /// How many tensors a step takes.
  std::size_t inputs = 0;
};

/// Where the workloads run.
struct Setup {
  std::string device = "cpu";
  bool cudnn_pooling = false;
};

/// An extent of a workload: `full`, or with `--small` one that the CUDA emulator can manage.
[[nodiscard]] std::int64_t sized(std::int64_t full, std::int64_t small);

/// Whether the name of the workload that is being prepared ends in `:compiled`.
[[nodiscard]] bool is_compiled();

/// Whether a step uploads its inputs, other than sparse ones and those that need a gradient.
[[nodiscard]] bool starts_on_host();

/// What the host has asked of the emulated GPU.
struct Counts {
  std::int64_t waits = 0;
  std::int64_t launches = 0;
  std::int64_t graph_launches = 0;
  std::int64_t transferred_bytes = 0;  ///< between the host and the GPU, in either direction
};

// Each library's device.cpp defines these.
void set_up(const Setup& setup);
void wait_for_device();
/// The most bytes that were in use since the last call.
std::int64_t take_peak_bytes();
/// Since the last call. It throws unless the program is built with the emulator.
Counts take_counts();

/// A row of targets.tsv, and how to set it up.
struct Row {
  const char* name;
  Workload (*prepare)();
};

/// Each file of workloads/ defines one, which adds its rows to the program.
struct Group {
  Group(std::initializer_list<Row> rows) noexcept;
};

}  // namespace bench
