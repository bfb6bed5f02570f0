#include <sstream>

#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

/// The first word of each step in the listing of a function, once it has replayed.
template <class Function>
std::vector<std::string> kernels_of(Function function, const std::vector<Shape>& shapes,
                                    bool exact = true) {
  const auto compiled = compile(function, {.exact = exact});
  for (int call = 0; call < 5; ++call) {
    Variables inputs;
    for (const Shape& shape : shapes) inputs.push_back(randn(shape));
    const Variable actual = compiled(inputs);
    CHECK(check_close(actual, function(inputs),
                      exact ? bit_for_bit : CloseOptions{.rtol = 1e-4, .atol = 1e-4}));
  }
  CHECK(compiled.stats().replays == 2);
  std::vector<std::string> kernels;
  std::istringstream lines(to_string(compiled));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  ") && line.find("planned") == std::string::npos)
      kernels.push_back(line.substr(2, line.find(' ', 2) - 2));
  }
  return kernels;
}

using Kernels = std::vector<std::string>;

TEST_CASE("dead work and constants leave the replay, and maps and sums make one kernel") {
  const Variable w = randn({300});
  const auto function = [&](const Variables& in) {
    (void)softmax(in[0], 0);
    return sum(tanh(in[0] * exp(w)) + 1, 0);
  };
  CHECK(kernels_of(function, {{700, 300}}) == Kernels{"mul+tanh+add+reduce"});
}

TEST_CASE("products and convolutions take their activation and residual") {
  const nn::Linear layer(40, 40);
  const nn::Conv2d conv(8, 8, 3, {.padding = 1});
  const NoGrad no_grad;
  CHECK(kernels_of([&](const Variables& in) { return gelu(layer(in[0])) + in[0]; }, {{70, 40}}) ==
        Kernels{"matmul+gelu+add"});
  CHECK(kernels_of([&](const Variables& in) { return relu(conv(in[0]) + in[0]); },
                   {{2, 8, 9, 9}}) == Kernels{"convolve+add+relu"});
}

TEST_CASE("a product stays ahead of what reads its result or writes its operand") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable w = randn({40, 40});
    const auto reads = twin.step([&](const Variables& in) {
      const Variable y = matmul(in[0], w);
      const Variable shares = softmax(y, 1);
      return Variables{shares, relu(y)};
    });
    const auto writes = twin.step([&](const Variables& in) {
      const Variable y = matmul(in[0], w);
      w.copy_(softmax(w, 0));
      return relu(y);
    });
    for (int i = 0; i < 5; ++i) reads({randn({70, 40})});
    for (int i = 0; i < 5; ++i) writes({randn({70, 40})});
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("a sum of a view of a map's result follows the view") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    for (const int dim : {0, 1}) {
      const auto turned =
          twin.step([dim](const Variables& in) { return sum(exp(in[0]).t(), dim); });
      const auto narrowed =
          twin.step([dim](const Variables& in) { return sum(exp(in[0]).narrow(0, 1, 299), dim); });
      for (int i = 0; i < 5; ++i) turned({randn({300, 300})});
      for (int i = 0; i < 5; ++i) narrowed({randn({300, 300})});
    }
  });
  CHECK(stats.replays == 8);
}

TEST_CASE("without exact, batch norm folds and activations stay channels-last") {
  const auto block = [](std::int64_t in, std::int64_t kernel, std::int64_t groups) {
    nn::Sequential layers(nn::Conv2d(in, 32, kernel, {.padding = kernel / 2, .groups = groups}),
                          nn::BatchNorm2d(32));
    for (const Variable& statistic : layers.buffers()) {
      if (is_floating(statistic.dtype())) statistic.copy_(rand({32}) + 0.5);
    }
    for (const Variable& parameter : layers.parameters()) {
      if (parameter.dim() == 1) parameter.detach().copy_(randn({32}));
    }
    layers.eval();
    return layers;
  };
  const nn::Sequential stem = block(3, 3, 1), wide = block(32, 3, 1), deep = block(32, 3, 32),
                       side = block(32, 1, 1);
  const NoGrad no_grad;
  const auto function = [&](const Variables& in) {
    const Variable x = max_pool2d(relu(stem(in[0])), 2);
    return relu(wide(clamp(deep(x), 0, 6)) + side(x));
  };
  CHECK(kernels_of(function, {{2, 3, 20, 18}}, false) ==
        Kernels{"convolve+normalize+relu", "pool", "convolve+normalize+clamp", "convolve+normalize",
                "convolve+normalize+add+relu", "copy"});

  const auto compiled = compile(function, {.exact = false});
  const Variables images{randn({1, 3, 8, 8})};
  for (int i = 0; i < 7; ++i) {
    if (i >= 4) wide.buffers()[0] += 1;
    CHECK(check_close(compiled(images), function(images), {.rtol = 1e-4, .atol = 1e-4}));
  }
  CHECK(compiled.packed_bytes() > 0);
}

TEST_CASE("without exact, a pool still gives its indices") {
  const nn::Conv2d conv(3, 32, 3);
  const NoGrad no_grad;
  const auto function = [&](const Variables& in) {
    const Variable x = conv(in[0]);
    const auto [values, indices] = max_pool2d_with_indices(x, 2);
    return values - gather(x.flatten(2), 2, indices.flatten(2)).reshape(values.shape());
  };
  CHECK(kernels_of(function, {{2, 3, 10, 12}}, false).front() == "convolve");
}

TEST_CASE("a replay allocates only its results, and plans for what lives at once") {
  const auto function = [](const Variables& in) {
    Variable x = in[0];
    for (int i = 0; i < 20; ++i) x = softmax(x, 0) * 1000;
    return x;
  };
  const auto compiled = compile(function);
  const Variables inputs{rand({1024})};
  for (int i = 0; i < 4; ++i) (void)compiled(inputs);
  CHECK(compiled.planned_bytes() == 2 * 4096);

  Profiler profiler;
  reset_peak_memory();
  const std::int64_t before = memory_stats().bytes_in_use;
  (void)compiled(inputs);
  CHECK(memory_stats().peak_bytes_in_use - before == 4096);
  profiler.stop();
  CHECK(to_string(profiler).find("replay") != std::string::npos);
  CHECK(to_string(profiler).find("softmax") != std::string::npos);
}

TEST_CASE("in a long program, no result takes the place of its own input") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const auto step = twin.step([](const Variables& in) {
      Variable x = in[0];
      for (int i = 0; i < 1501; ++i) x = flip(x, {0});
      return x;
    });
    for (int i = 0; i < 5; ++i) step({randn({9, 5})});
  });
  CHECK(stats.replays == 2);
}

TEST_CASE("a long program of small steps replays") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable w = (randn({3, 3}) / 2).requires_grad_();
    const auto step = twin.step([&](const Variables& in) {
      Variable x = in[0];
      for (int i = 0; i < 1500; ++i) x = tanh(matmul(x, w)) + in[0];
      return grad(x.sum(), {w})[0];
    });
    for (int i = 0; i < 5; ++i) step({randn({2, 3})});
  });
  CHECK(stats.replays == 2);
}

}  // namespace
}  // namespace ember::test
