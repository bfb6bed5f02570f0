// Runs conformance cases through the public API, in every environment that applies.

#include <algorithm>
#include <array>
#include <cstdio>
#include <ember.hpp>
#include <span>
#include <string_view>

#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

bool is_set(const Value& test, const char* key) {
  return test.find(key) != nullptr && test[key].integer() != 0;
}

void expect_known_keys(const Value& test) {
  constexpr std::array known{"id",    "op",    "args",  "out",       "cotangents",
                             "grads", "after", "error", "as_written"};
  for (const Value& item : test.items) {
    if (std::ranges::find(known, item.key) == known.end()) throw Failure("unknown key " + item.key);
  }
}

/// Runs one backward pass from all float results.
void backpropagate(const Variables& results, const Value& cotangents,
                   const Environment& environment) {
  Variables roots;
  Variables gradients;
  std::vector<Placed> placed;
  for (const Variable& result : results) {
    if (!is_floating(result.dtype())) continue;
    placed.emplace_back(cotangents[std::to_string(placed.size())], environment);
    roots.push_back(result.is_sparse() ? to_dense(result) : result);
    gradients.push_back(placed.back().view());
  }
  backward(roots, gradients);
  for (const Placed& cotangent : placed) cotangent.expect_unchanged("a cotangent");
}

void expect_gradient(const Variable& leaf, const Value& expected, const Environment& environment) {
  Variable gradient = leaf.grad();
  if (!gradient.defined())
    gradient = zeros(leaf.shape(), {.dtype = leaf.dtype(), .device = leaf.device()});
  if (gradient.is_sparse() && expected.find("sparse") == nullptr) gradient = to_dense(gradient);
  expect_equal("the gradient of " + expected.key, gradient, expected, environment);
}

void expect_results(const Operation& operation, const Value& test, const Environment& environment) {
  Arguments arguments(test, environment);
  const Variables results = operation.call(arguments).tensors;
  arguments.expect_all_read();

  const std::vector<Value>& expected = test["out"].items;
  if (results.size() != expected.size()) {
    throw Failure(std::to_string(results.size()) + " results, expected " +
                  std::to_string(expected.size()));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    expect_equal("result " + expected[i].key, results[i], expected[i], environment);
  }
  if (test.find("grads") != nullptr && !environment.through_out) {
    backpropagate(results, test["cotangents"], environment);
    for (const Value& gradient : test["grads"].items) {
      expect_gradient(arguments.leaf(gradient.key), gradient, environment);
    }
  }
  arguments.expect_final_state();
}

void expect_refusal(const Operation& operation, const Value& test, const Environment& environment) {
  std::optional<Arguments> arguments;
  try {
    operation.call(arguments.emplace(test, environment));
  } catch (const Error&) {
    if (!arguments) return;
    arguments->expect_all_read();
    arguments->expect_final_state();
    return;
  }
  throw Failure("no ember::Error was thrown");
}

bool mentions_float64(const Value& value) {
  return value.string == "float64" || std::ranges::any_of(value.items, mentions_float64);
}

void run_case(const Operation& operation, const Value& test, Device device) {
  const bool refused = is_set(test, "error");
  const bool takes_out = operation.takes_out && !refused && test["out"].items.size() == 1;
  // With nothing to narrow it would be the same call, whose float64 result cannot change.
  const bool may_narrow = !is_set(test, "as_written") && mentions_float64(test["args"]);
  for (const Environment& environment : environments(device, may_narrow, takes_out)) {
    try {
      set_simd_target(environment.target);
      (refused ? expect_refusal : expect_results)(operation, test, environment);
    } catch (const std::exception& error) {
      throw Failure(std::string(error.what()) + " (" + to_string(environment) + ")");
    }
  }
}

struct Tally {
  int passed = 0;
  int failed = 0;

  void report(const std::string& what, const std::exception& error) {
    std::printf("%s: %s\n", what.c_str(), error.what());
    ++failed;
  }
};

void run_file(const std::string& path, Device device, Tally& tally) {
  for (const Value& test : read_cases(path)) {
    try {
      expect_known_keys(test);
      for (const Operation& operation : operations_named(test["op"].text()))
        run_case(operation, test, device);
      ++tally.passed;
    } catch (const std::exception& error) {
      tally.report(test["id"].text(), error);
    }
  }
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  std::span<char* const> paths(argv + 1, argv + argc);
  ember::Device device;
  if (paths.size() >= 2 && std::string_view(paths[0]) == "--device") {
    try {
      device = ember::parse_device(paths[1]);
    } catch (const ember::Error& error) {
      std::fprintf(stderr, "%s\n", error.what());
      return 2;
    }
    paths = paths.subspan(2);
  }
  if (paths.empty() || paths[0][0] == '-') {
    std::fputs(
        "usage: conformance [--device cpu|cuda|cuda:INDEX] FILE...\n\n"
        "Runs the cases of each file: JSON Lines, gzipped or plain.\n",
        stderr);
    return 2;
  }
  conformance::Tally tally;
  for (const char* path : paths) {
    try {
      conformance::run_file(path, device, tally);
    } catch (const std::exception& error) {
      tally.report(path, error);
    }
  }
  std::printf("%d passed, %d failed\n", tally.passed, tally.failed);
  return tally.failed == 0 ? 0 : 1;
}
