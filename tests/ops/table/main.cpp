// usage: op_table [--device cpu|cuda|cuda:INDEX] [--large ELEMENTS] [DOCTEST_OPTION...]
//        op_table [--large ELEMENTS] --sweep FILE    for bench/sweep

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>
#include <exception>
#include <string>
#include <string_view>

#include "framework/core/gpu.hpp"
#include "tests/ops/table/run.hpp"

namespace {
constinit ember::table::Run asked;
}  // namespace

const ember::table::Run& ember::table::this_run() { return asked; }

int main(int argc, char** argv) {
  std::string sweep_file;
  try {
    for (int i = 1; i < argc; ++i) {
      const std::string_view option = argv[i];
      const char* const value = i + 1 < argc ? argv[i + 1] : "";
      if (option == "--device") asked.device = ember::parse_device(value);
      if (option == "--large") asked.large = std::stoll(value);
      if (option == "--sweep") sweep_file = value;
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "op_table: bad option: %s\n", error.what());
    return 2;
  }
  if (!sweep_file.empty()) {
    ember::table::serve_sweep(sweep_file);
    return 0;
  }
  doctest::Context context(argc, argv);
  context.addFilter("test-suite-exclude", asked.device.is_cpu() ? "gpu" : "cpu");
  return context.run();
}
