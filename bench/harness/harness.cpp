#include "bench/harness/harness.hpp"

#include <cmath>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "bench/harness/data.hpp"
#include "bench/harness/timing.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    R"(usage: [--device cpu|cuda|cuda:INDEX] [--small] [--cudnn-pooling] [--after STEPS] COMMAND...
  list                 print the name of each workload
  save NAME FILE       write the workload's results to a file
  check NAME FILE      compare its results with those in a file
  time NAME SECONDS    print the median microseconds of one step
  mean NAME SECONDS    print their mean
  costs NAME SECONDS   print that, the microseconds and the number of the steps that it takes to
                       start, the peak bytes, the packed bytes and the number of replays
  show NAME STEPS      print the compiled program after so many steps
  count NAME STEPS     in the CUDA emulator, print the waits, launches, graph launches, inputs and
                       transferred bytes of the step that follows so many, with its upload
With Ember, any NAME may end in :compiled. `time` then prints the mean. --after runs steps first.
If a workload fails, the next command still runs, and `time` prints nan.
)";

constinit bool is_small = false;
constinit bool wants_compiled = false;
constinit bool wants_uploads = false;

std::map<std::string, Workload (*)()>& registry() {
  static std::map<std::string, Workload (*)()> rows;
  return rows;
}

Workload prepare(const std::string& name) {
  constexpr std::string_view suffix = ":compiled";
  wants_compiled = name.ends_with(suffix);
  const auto row =
      registry().find(name.substr(0, name.size() - (wants_compiled ? suffix.size() : 0)));
  if (row == registry().end()) throw std::runtime_error("there is no workload named " + name);
  restart_data();
  return row->second();
}

/// The file holds, for each result, the number of elements and then the elements.
void save(const Results& results, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  for (const std::vector<float>& values : results) {
    const auto count = static_cast<std::int64_t>(values.size());
    file.write(reinterpret_cast<const char*>(&count), sizeof count);
    file.write(reinterpret_cast<const char*>(values.data()), count * std::int64_t{sizeof(float)});
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

Results load(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  Results results;
  for (std::int64_t count = 0; file.read(reinterpret_cast<char*>(&count), sizeof count);) {
    std::vector<float>& values = results.emplace_back(count);
    file.read(reinterpret_cast<char*>(values.data()), count * std::int64_t{sizeof(float)});
  }
  return results;
}

template <class... Parts>
[[noreturn]] void disagree(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error("the libraries disagree: " + message.str());
}

double root_mean_square(const std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

void check(const Results& actual, const Results& expected, double tolerance) {
  if (actual.size() != expected.size())
    disagree(actual.size(), " results against ", expected.size());
  for (std::size_t result = 0; result < actual.size(); ++result) {
    const std::vector<float>& ours = actual[result];
    const std::vector<float>& theirs = expected[result];
    if (ours.size() != theirs.size()) {
      disagree("result ", result, " has ", ours.size(), " elements against ", theirs.size());
    }
    const double scale = root_mean_square(theirs);
    if (!std::isnormal(scale))
      disagree("result ", result, " is all zeros or not finite, which proves nothing");
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (std::abs(ours[i] - theirs[i]) <= tolerance * (std::abs(theirs[i]) + scale)) continue;
      disagree("element ", i, " of result ", result, " is ", ours[i], " against ", theirs[i]);
    }
  }
}

/// The line that a timing command prints.
void print_timing(const std::string& command, const Workload& workload, double seconds) {
  take_peak_bytes();
  const Timing timing = time_steps(workload, seconds);
  // A median would hide a compiled function's checks.
  std::cout << (command == "time" && !workload.compilation ? timing.median : timing.mean) * 1e6;
  if (command == "costs") {
    const Compilation compiled = workload.compilation ? workload.compilation() : Compilation();
    std::cout << ' ' << timing.start * 1e6 << ' ' << timing.starting_steps << ' '
              << take_peak_bytes() << ' ' << compiled.packed_bytes << ' ' << compiled.replays;
  }
  std::cout << '\n' << std::flush;
}

void print_counts(const Workload& workload, int earlier_steps) {
  for (int step = 0; step < earlier_steps; ++step) workload.step();
  take_counts();
  workload.step();
  const Counts counts = take_counts();
  wait_for_device();
  std::cout << counts.waits << ' ' << counts.launches << ' ' << counts.graph_launches << ' '
            << workload.inputs << ' ' << counts.transferred_bytes << '\n';
}

/// Returns whether it succeeded.
bool perform(const std::string& command, const std::string& name, const std::string& argument,
             int earlier_steps) {
  try {
    wants_uploads = command == "count";
    const Workload workload = prepare(name);
    for (int step = 0; step < earlier_steps; ++step) workload.step();
    if (command == "save") {
      save(workload.results(), argument);
    } else if (command == "check") {
      check(workload.results(), load(argument), workload.tolerance);
    } else if (command == "show") {
      if (!workload.compilation) throw std::runtime_error("only a compiled step has a program");
      for (int step = std::stoi(argument); step > 0; --step) workload.step();
      std::cout << workload.compilation().program() << '\n';
    } else if (command == "count") {
      print_counts(workload, std::stoi(argument));
    } else {
      print_timing(command, workload, std::stod(argument));
    }
    return true;
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
    if (command == "time") std::cout << "nan\n";
    return false;
  }
}

int run(std::span<const std::string> words) {
  const auto take = [&](const char* first, std::size_t count) {
    const auto taken = words.first(words.size() > count && words[0] == first ? count + 1 : 0);
    words = words.subspan(taken.size());
    return taken;
  };
  Setup setup;
  if (const auto option = take("--device", 1); !option.empty()) setup.device = option[1];
  is_small = !take("--small", 0).empty();
  setup.cudnn_pooling = !take("--cudnn-pooling", 0).empty();
  const auto after = take("--after", 1);
  const int earlier_steps = after.empty() ? 0 : std::stoi(after[1]);
  set_up(setup);

  bool succeeded = true;
  do {
    const std::size_t left = words.size();
    if (!take("list", 0).empty()) {
      for (const auto& row : registry()) std::cout << row.first << '\n';
    }
    for (const char* name : {"save", "check", "time", "mean", "costs", "show", "count"}) {
      if (const auto command = take(name, 2); !command.empty())
        succeeded = perform(command[0], command[1], command[2], earlier_steps) && succeeded;
    }
    if (words.size() == left) {
      std::cerr << usage;
      return 2;
    }
  } while (!words.empty());
  return succeeded ? 0 : 1;
}

}  // namespace

std::int64_t sized(std::int64_t full, std::int64_t small) { return is_small ? small : full; }

bool is_compiled() { return wants_compiled; }

bool starts_on_host() { return wants_uploads; }

Group::Group(std::initializer_list<Row> rows) noexcept {
  for (const Row& row : rows) registry().emplace(row.name, row.prepare);
}

}  // namespace bench

int main(int count, char** arguments) {
  try {
    return bench::run(std::vector<std::string>(arguments + 1, arguments + count));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
