// Ember's side of bench/sweep. Each line of input gets one line of output:
//
//     rows              the name and the text of each row, all separated by tabs
//     draw ROW          saves its float32 inputs and outputs; "backward" if it has one, else "ok"
//     forward SECONDS   the median microseconds of the row that was drawn last
//     backward SECONDS  the same for forward and backward together
//
// An answer that starts with "error: " reports an exception.

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "tests/ops/table/run.hpp"
#include "tests/ops/table/samples.hpp"

namespace ember::table {
namespace {

/// One tab-separated list. A name is the text, with the pattern and any split of each input.
std::string names_and_texts() {
  std::string list;
  for (const Row& row : all_rows()) {
    list += row.operation.text;
    const Variables inputs = draw(row, small_extents(row));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      list += " [" + row.inputs[i].pattern;
      if (inputs[i].is_sparse()) list += ", sparse " + std::to_string(inputs[i].sparse_dim());
      list += "]";
    }
    list += std::string("\t") + row.operation.text + "\t";
  }
  return list;
}

/// The first step only warms up, unless it takes the whole turn.
double median_microseconds(double seconds, const std::function<void()>& step) {
  std::vector<double> times;
  double total = 0;
  while (times.empty() || total < seconds) {
    const auto start = std::chrono::steady_clock::now();
    step();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    total += times.back();
  }
  if (times.size() > 1) times.erase(times.begin());
  std::ranges::sort(times);
  return times[(times.size() - 1) / 2] * 1e6;
}

Variables needing_gradients(Variables variables) {
  std::erase_if(variables, std::not_fn(&Variable::requires_grad));
  return variables;
}

/// A row with inputs of the size that is timed.
struct TimedRow {
  const Row* row = nullptr;
  Variables inputs;
  Variables upstream;

  /// Draws the inputs, and returns them and the outputs as PyTorch's side reads them.
  StateDict prepare() {
    inputs = converted(draw_large(*row, this_run().large), DType::float32);
    const bool keeps_repeats =
        std::string(row->operation.text).find("coalesce") != std::string::npos;
    StateDict saved;
    for (int i = 0; Variable & x : inputs) {
      const std::string key = "input" + std::to_string(i++);
      if (x.is_sparse()) {
        if (!keeps_repeats) x = coalesce(x.detach()).requires_grad_(x.requires_grad());
        saved[key + ".indices"] = indices(x);
        const Shape shape = x.shape();
        saved[key + ".shape"] = from_values(std::vector<std::int64_t>(shape.begin(), shape.end()));
      }
      saved[key] = x.is_sparse() ? values(x.detach()) : x.detach();
      saved[key + ".varies"] = full({}, x.requires_grad());
    }
    for (int i = 0; const Variable& output : row->operation.call({inputs})) {
      saved["output" + std::to_string(i++)] = to_dense(output.detach());
      if (output.requires_grad())
        upstream.push_back(output.is_sparse() ? output.detach()
                                              : rand(output.shape(), {.dtype = output.dtype()}));
    }
    return saved;
  }

  [[nodiscard]] double forward(double seconds) const {
    Variables constants;
    for (const Variable& x : inputs) constants.push_back(x.detach());
    return median_microseconds(seconds, [&] { (void)row->operation.call({constants}); });
  }

  [[nodiscard]] double backward(double seconds) const {
    const Variables leaves = needing_gradients(inputs);
    return median_microseconds(seconds, [&] {
      ember::backward(needing_gradients(row->operation.call({inputs})), upstream);
      for (const Variable& leaf : leaves) leaf.set_grad({});
    });
  }
};

}  // namespace

void serve_sweep(const std::string& path) {
  TimedRow timed;
  const auto answer = [&](const std::string& command, const std::string& argument) -> std::string {
    if (command == "rows") return names_and_texts();
    if (command == "draw") {
      timed = {&all_rows().at(std::stoul(argument)), {}, {}};
      io::save_npz(timed.prepare(), path);
      return timed.upstream.empty() ? "ok" : "backward";
    }
    if (timed.row == nullptr) return "error: no row has been drawn";
    if (command == "forward") return std::to_string(timed.forward(std::stod(argument)));
    if (command == "backward") return std::to_string(timed.backward(std::stod(argument)));
    return "error: there is no command " + command;
  };
  for (std::string command, argument; std::cin >> command && std::getline(std::cin, argument);) {
    std::string line;
    try {
      line = answer(command, argument);
    } catch (const std::exception& error) {
      line = std::string("error: ") + error.what();
    }
    std::ranges::replace(line, '\n', ' ');
    std::cout << line << '\n' << std::flush;
  }
}

}  // namespace ember::table
