// Kernels read 16-bit floats where they lie: they give float32's result, rounded once, and never
// hold a float32 copy of a whole tensor.

#include <functional>
#include <string>

#include "tests/support/checks.hpp"
#include "tests/support/multipliers.hpp"
#include "tests/support/settings.hpp"

namespace ember::test {
namespace {

using V = const Variable&;

struct Case {
  std::string name;
  Shape shape;
  std::function<Variable(V)> function;
};

Variable ramp(std::int64_t count) { return linspace(0.5, 1.5, count); }

/// Each route of each kernel, with float32 parameters. `n` scales the batch.
std::vector<Case> cases(std::int64_t n) {
  const auto batch_norm_of = [](bool training) {
    return [training](V x) {
      const std::int64_t channels = x.size(1);
      return batch_norm(x, ramp(channels), ramp(channels),
                        {.weight = ramp(channels), .bias = ramp(channels), .training = training});
    };
  };
  const auto losses = [](V x) {
    return cross_entropy(
        x, arange(x.size(0)) % x.size(1),
        {.weight = ramp(x.size(1)), .reduction = Reduction::none, .label_smoothing = 0.1});
  };
  return {
      {"layer_norm", {50 * n, 77}, [](V x) { return layer_norm(x, {77}, {ramp(77), ramp(77)}); }},
      {"rms_norm", {50 * n, 77}, [](V x) { return rms_norm(x, {77}, {ramp(77)}); }},
      {"group_norm", {4 * n, 6, 167}, [](V x) { return group_norm(x, 3, {ramp(6), ramp(6)}); }},
      {"batch_norm of planes", {4 * n, 6, 167}, batch_norm_of(true)},
      {"batch_norm of small planes", {10 * n, 37, 11}, batch_norm_of(true)},
      {"batch_norm of columns", {100 * n, 37}, batch_norm_of(true)},
      {"batch_norm in evaluation", {4 * n, 6, 167}, batch_norm_of(false)},
      {"softmax of rows", {50 * n, 77}, [](V x) { return softmax(x, 1); }},
      {"softmax of long rows", {n, 4099}, [](V x) { return softmax(x, 1); }},
      {"softmax of columns", {20 * n, 9, 21}, [](V x) { return softmax(x, 1); }},
      {"softmax of bands", {n, 65, 67}, [](V x) { return softmax(x, 1); }},
      {"log_softmax of rows", {50 * n, 77}, [](V x) { return log_softmax(x, 1); }},
      {"log_softmax of bands", {n, 65, 67}, [](V x) { return log_softmax(x, 1); }},
      {"cross_entropy", {50 * n, 77}, losses},
      {"max_pool", {n, 4, 31, 33}, [](V x) { return max_pool2d(x, 3, {2, 1}); }},
      {"avg_pool", {n, 4, 31, 33}, [](V x) { return avg_pool2d(x, 3, {2, 1}); }},
      {"adaptive_max_pool", {n, 4, 31, 33}, [](V x) { return adaptive_max_pool2d(x, 7); }},
      {"adaptive_avg_pool", {n, 4, 31, 33}, [](V x) { return adaptive_avg_pool2d(x, 7); }},
      {"global pooling", {n, 4, 31, 33}, [](V x) { return adaptive_avg_pool2d(x, 1); }},
  };
}

/// The most bytes that `work` has in use at once, on two threads.
std::int64_t peak_bytes(const std::function<void()>& work) {
  const RestoreSettings restore;
  set_num_threads(2);
  reset_peak_memory();
  const std::int64_t before = memory_stats().bytes_in_use;
  work();
  return memory_stats().peak_bytes_in_use - before;
}

std::int64_t bytes_of(V x) { return x.numel() * size_of(x.dtype()); }

TEST_CASE("log_softmax under Autocast, and nll_loss, hold no wide copy") {
  const Variable x = randn({3, 2000, 1000}).to(DType::bfloat16).requires_grad_();
  const Variable upstream = randn(x.shape());
  Variable y;
  CHECK(peak_bytes([&] {
          const Autocast mixed;
          y = log_softmax(x, 2);
        }) < 5 * bytes_of(x) / 2);
  CHECK(peak_bytes([&] { y.backward(upstream); }) < 3 * bytes_of(x) / 2);
  const Variable wide = x.detach().to(DType::float32).requires_grad_();
  const Variable expected = log_softmax(wide, 2);
  expected.backward(upstream);
  CHECK(all(y == expected).item<bool>());
  CHECK(all(x.grad() == wide.grad().to(DType::bfloat16)).item<bool>());

  const Variable logs = x.detach().view({-1, 20}).requires_grad_();
  const Variable loss = nll_loss(logs, arange(logs.size(0)) % 20);
  CHECK(peak_bytes([&] { loss.backward(); }) < 3 * bytes_of(x) / 2);
}

TEST_CASE("a 16-bit result and its gradient are those of float32, rounded once") {
  const RestoreSettings restore;
  for (const SimdTarget target : supported_simd_targets()) {
    set_simd_target(target);
    for (const Case& each : cases(2)) {
      for (const DType dtype : {DType::float16, DType::bfloat16}) {
        INFO(each.name, " in ", dtype, " on ", to_string(target));
        const Variable x = randn(each.shape, {.dtype = dtype, .requires_grad = true});
        const Variable wide = x.detach().to(DType::float32).requires_grad_();
        const Variable y = each.function(x);
        const Variable exact = each.function(wide);
        CHECK(y.dtype() == dtype);
        CHECK(numbers(y) == numbers(exact.to(dtype)));

        const Variable g = randn_like(y);
        y.backward(g);
        exact.backward(g.to(DType::float32));
        if (each.name.find("softmax") == std::string::npos) {
          CHECK(numbers(x.grad()) == numbers(wide.grad().to(dtype)));
        } else {  // whose gradient starts from the rounded result
          CHECK((vector_norm(x.grad() - wide.grad()) / vector_norm(wide.grad())).item<double>() <
                (dtype == DType::float16 ? 0x1p-10 : 0x1p-7));
        }
      }
    }
  }
}

TEST_CASE("a norm of 16-bit floats gives float32 parameters and statistics unrounded") {
  const Variable x = randn({8, 5, 19}, {.dtype = DType::bfloat16});
  const Variable g = randn_like(x);
  const auto learnt = [&](DType dtype) {
    nn::BatchNorm1d norm(5);
    norm(x.to(dtype)).backward(g.to(dtype));
    CHECK(norm.weight.grad().dtype() == DType::float32);
    return numbers(
        cat({norm.weight.grad(), norm.bias.grad(), norm.running_mean, norm.running_var}));
  };
  CHECK(learnt(DType::bfloat16) == learnt(DType::float32));
}

// In the tests below a float32 copy would take twice the bytes of `x`.

TEST_CASE("norms, softmax, cross entropy and pooling make no float32 copy") {
  for (const Case& each : cases(512)) {
    INFO(each.name);
    const Variable x = randn(each.shape, {.dtype = DType::bfloat16, .requires_grad = true});
    Variable y;
    const std::int64_t forward = peak_bytes([&] { y = each.function(x); });
    CHECK(forward < bytes_of(y) + bytes_of(x));
    const Variable g = randn_like(y);
    CHECK(peak_bytes([&] { y.backward(g); }) < 2 * bytes_of(x));
  }
}

TEST_CASE("products and attention make no float32 copy") {
  const Variable x = randn({64, 128, 256}, {.dtype = DType::bfloat16, .requires_grad = true});
  const Variable weight = randn({256, 256}, {.dtype = x.dtype()});
  on_each_multiplier(x.dtype(), [&] {
    if (simd_target() == SimdTarget::scalar) return;  // which is slow, and shares AVX2's code
    CHECK(peak_bytes([&] { (void)linear(x, weight); }) < 2 * bytes_of(x));
    Variable y;
    CHECK(peak_bytes([&] { y = scaled_dot_product_attention(x, x, x); }) < 2 * bytes_of(x));
    CHECK(peak_bytes([&] { (void)grad({y}, {x}, {.grad_outputs = {x.detach()}}); }) <
          5 * bytes_of(x));
  });
}

TEST_CASE("convolutions make no float32 copy of their images") {
  for (const std::int64_t groups : {1, 16}) {
    const Variable x = randn({256, 16, 32, 32}, {.dtype = DType::bfloat16, .requires_grad = true});
    const Variable w = randn({16, 16 / groups, 3, 3}, {.dtype = x.dtype(), .requires_grad = true});
    Variable y;
    CHECK(peak_bytes([&] { y = conv2d(x, w, {}, {.padding = 1, .groups = groups}); }) <
          bytes_of(x) * 3 / 2);
    const Variable g = randn_like(y);
    CHECK(peak_bytes([&] { y.backward(g); }) < bytes_of(x) * 3 / 2);
  }
}

TEST_CASE("bags make no float32 copy of their table or of its rows") {
  const Variable ids = arange(8192).view({256, 32});
  for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
    const RandomOptions options{.dtype = DType::bfloat16, .requires_grad = true};
    const Variable x = randn({8192, 256}, options);
    const Variable scales = rand(ids.shape(), options);
    Variable y;
    CHECK(peak_bytes([&] {
            y = embedding_bag(
                ids, x, {},
                {.max_norm = 1, .mode = mode, .sparse = true, .per_sample_weights = scales});
          }) < 2 * bytes_of(x));
    const Variable total = y.sum();
    CHECK(peak_bytes([&] { (void)grad(total, {x}, {.retain_graph = true}); }) < 2 * bytes_of(x));
    // A maximum looks the rows up again, and compares each element's winner in int64.
    CHECK(peak_bytes([&] { (void)grad(total, {scales}); }) <
          (mode == BagMode::max ? 7 : 1) * bytes_of(x));
  }
}

TEST_CASE("clipping and optimizers make no float32 copy") {
  const Variable x = randn({2048, 1024}, {.dtype = DType::bfloat16, .requires_grad = true});
  x.set_grad(randn_like(x));
  CHECK(peak_bytes([&] { optim::clip_grad_norm({x}, 1); }) < bytes_of(x));
  CHECK(peak_bytes([&] { optim::clip_grad_value({x}, 1e-3); }) < bytes_of(x));
  const auto second_step = [](optim::Optimizer&& optimizer) {
    optimizer.step();  // which allocates the state
    return peak_bytes([&] { optimizer.step(); });
  };
  CHECK(second_step(optim::SGD({x}, {.lr = 0.1, .momentum = 0.9})) < bytes_of(x));
  CHECK(second_step(optim::AdamW({x})) < bytes_of(x));
  CHECK(second_step(optim::Adagrad({x})) < bytes_of(x));
}

}  // namespace
}  // namespace ember::test
