// Checks the unary float32 kernels against the C library in double, on every vector target.

#include <bit>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string_view>
#include <vector>

#include "framework/backend/simd.hpp"
#include "framework/core/parallel.hpp"
#include "tests/support/accuracy.hpp"

namespace {

using namespace ember;
using Function = test::UnaryFunction<double>;

constexpr const char* usage = R"(usage: ulp_sweep [--stride N] [FUNCTION...]

Prints each function's worst error on each target, and fails if one is above 4 ULP.
It tries all 2^32 floats, or every Nth. An odd N reaches every pattern of the last bits.
The functions are:)";

struct Worst {
  double error = 0.5;  ///< what correct rounding allows
  float input = 0;

  void update(Worst other) {
    if (other.error > error) *this = other;
  }
};

Worst worst_of(const std::vector<float>& inputs, const std::vector<float>& results,
               const std::vector<double>& exact) {
  Worst worst;
  std::mutex mutex;
  parallel_for(std::ssize(inputs), [&](std::int64_t begin, std::int64_t end) {
    Worst found;
    for (auto i = begin; i < end; ++i) {
      // Most results are correctly rounded, and measuring each would triple the time.
      const auto nearest = static_cast<float>(exact[i]);
      const bool is_nearest =
          std::bit_cast<std::uint32_t>(nearest) == std::bit_cast<std::uint32_t>(results[i]);
      if (!is_nearest) found.update({test::ulp_error(results[i], exact[i]), inputs[i]});
    }
    const std::scoped_lock lock(mutex);
    worst.update(found);
  });
  return worst;
}

/// Reports on one function, and says whether it keeps to the limit.
bool sweep(const Function& function, std::int64_t stride) {
  constexpr std::int64_t all_floats = std::int64_t{1} << 32;
  constexpr std::size_t batch = 1 << 20;
  const std::vector<SimdTarget> targets = supported_simd_targets();
  std::vector<Worst> worst(targets.size());
  std::vector<float> inputs;
  std::vector<double> exact;

  for (std::int64_t bits = 0; bits < all_floats;) {
    for (inputs.clear(); bits < all_floats && inputs.size() < batch; bits += stride) {
      inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    }
    exact.resize(inputs.size());
    parallel_for(std::ssize(inputs), [&](std::int64_t begin, std::int64_t end) {
      for (auto i = begin; i < end; ++i) exact[i] = function.exact(inputs[i]);
    });
    for (std::size_t t = 0; t < targets.size(); ++t) {
      set_simd_target(targets[t]);
      worst[t].update(worst_of(inputs, test::run_kernel(function.map, inputs), exact));
    }
  }

  for (std::size_t t = 0; t < targets.size(); ++t) {
    std::printf("%-8s %-7s %5.2f ULP at %.9g\n", function.name, to_string(targets[t]).c_str(),
                worst[t].error, worst[t].input);
  }
  return std::ranges::max(worst, {}, &Worst::error).error <= test::ulp_limit;
}

int refuse() {
  std::fputs(usage, stderr);
  for (const Function& function : test::unary_functions<double>)
    std::fprintf(stderr, " %s", function.name);
  std::fputs("\n", stderr);
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  const auto& known = test::unary_functions<double>;
  std::uint32_t stride = 1;
  std::vector<Function> chosen;
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--stride" && i + 1 < argc) {
      const std::string_view number = argv[++i];
      const auto [end, error] = std::from_chars(number.begin(), number.end(), stride);
      if (error != std::errc() || end != number.end() || stride == 0) return refuse();
    } else if (const auto* found = std::ranges::find(known, word, &Function::name);
               found != known.end()) {
      chosen.push_back(*found);
    } else {
      return refuse();
    }
  }
  if (chosen.empty()) chosen.assign(known.begin(), known.end());

  bool passed = true;
  for (const Function& function : chosen) passed &= sweep(function, stride);
  return passed ? 0 : 1;
}
