#include "bench/harness/harness.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <numeric>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>

#include "bench/harness/data.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    R"(usage: [--device cpu|cuda|cuda:INDEX] [--small] [--cudnn-pooling] COMMAND...
  list                 print the name of each workload
  save NAME FILE       write the workload's results to a file
  check NAME FILE      compare its results with those in a file
  time NAME SECONDS    print the median microseconds of one step
  mean NAME SECONDS    print their mean
If a workload fails, the next command still runs, and `time` prints nan.
)";

constinit bool is_small = false;

std::map<std::string, Workload (*)()>& registry() {
  static std::map<std::string, Workload (*)()> rows;
  return rows;
}

Workload prepare(const std::string& name) {
  const auto row = registry().find(name);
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

double seconds_for(const Workload& workload, std::int64_t steps) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < steps; ++i) workload.step();
  wait_for_device();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The seconds per step of each sample. A sample takes a millisecond or more, so that reading the
/// clock does not count.
std::vector<double> sample(const Workload& workload, double seconds, std::size_t least_samples) {
  std::vector<double> samples;
  std::int64_t steps = 1;
  while (seconds > 0 || samples.size() < least_samples) {
    const double taken = seconds_for(workload, steps);
    seconds -= taken;
    if (taken < 1e-3) {
      steps *= 2;
    } else {
      samples.push_back(taken / static_cast<double>(steps));
    }
  }
  return samples;
}

double microseconds(const Workload& workload, double seconds, bool mean) {
  sample(workload, seconds / 2, 2);  // warms up threads, caches and allocators
  std::vector<double> samples = sample(workload, seconds, 5);
  if (mean)
    return std::reduce(samples.begin(), samples.end()) * 1e6 / static_cast<double>(samples.size());
  std::ranges::sort(samples);
  return samples[samples.size() / 2] * 1e6;
}

/// Returns whether it succeeded.
bool perform(const std::string& command, const std::string& name, const std::string& argument) {
  try {
    const Workload workload = prepare(name);
    if (command == "save") save(workload.results(), argument);
    if (command == "check") check(workload.results(), load(argument), workload.tolerance);
    if (command == "time" || command == "mean")
      std::cout << microseconds(workload, std::stod(argument), command == "mean") << '\n'
                << std::flush;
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
  set_up(setup);

  bool succeeded = true;
  do {
    const std::size_t left = words.size();
    if (!take("list", 0).empty()) {
      for (const auto& row : registry()) std::cout << row.first << '\n';
    }
    for (const char* name : {"save", "check", "time", "mean"}) {
      if (const auto command = take(name, 2); !command.empty())
        succeeded = perform(command[0], command[1], command[2]) && succeeded;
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
