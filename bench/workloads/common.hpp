#pragma once

// What the groups of workloads are made of. Each program finds its own library's adapter.hpp.
// The data comes from one stream, so draw it in statements whose order is defined.

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "adapter.hpp"
#include "bench/harness/data.hpp"
#include "bench/harness/harness.hpp"

namespace bench {

using Extents = std::vector<std::int64_t>;

using Layer = std::function<Tensor(const Tensor&)>;

/// What follows the colon in a workload's name. Each starts from the same float32 data.
enum class Precision : std::uint8_t {
  float32,
  bf16,       ///< weights and activations in bfloat16
  mixed,      ///< float32 weights under autocast
  eight_bit,  ///< 8-bit weights in linear layers, and float32 activations
};

inline Tensor stored_in(Precision precision, const Tensor& tensor) {
  return precision == Precision::bf16 ? in_bfloat16(tensor) : tensor;
}

/// Calls `forward`, under autocast if the precision is mixed.
template <class Function>
auto run_in(Precision precision, Function forward) {
  if (precision != Precision::mixed) return forward();
  const MixedPrecision autocast;
  return forward();
}

/// Unless the precision is float32, allows results to lie this far from those of float32.
inline Workload within(double tolerance, Precision precision, Workload workload) {
  if (precision != Precision::float32) workload.tolerance = tolerance;
  return workload;
}

inline Tensor uniform(const Extents& shape, double low = -1, double high = 1) {
  const std::int64_t count =
      std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  return tensor_of(uniform_values(count, low, high), shape);
}

/// A weight or bias with PyTorch's initial range.
inline Tensor parameter(const Extents& shape, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return trainable(uniform(shape, -bound, bound));
}

/// An input of a step: one tensor, or sixteen batches in rotation. With one batch, caches would
/// hold it, and training on it would decay into denormals.
class Batches {
 public:
  static constexpr std::size_t count = 16;

  Batches(const Tensor& only) : batches_(count, only) {}
  template <std::invocable Make>
  explicit Batches(Make make) {
    for (std::size_t i = 0; i < count; ++i) batches_.push_back(make());
  }
  const Tensor& operator[](std::size_t turn) const { return batches_[turn % count]; }

 private:
  Tensors batches_;
};

struct CallOptions {
  int compared_calls = 1;
  bool exact = true;  ///< when compiled
};

/// Times `function(inputs)`, and compares the tensor that it returns from each of its first calls.
/// Whatever a real loop would change must be an input, since `compile` does the work on constants
/// only once. Results must be returned or left in a tensor, since it drops the work on others.
template <class Function>
Workload calling(const std::vector<Batches>& inputs, const Function& function,
                 CallOptions options = {}) {
  struct Turns {
    std::array<Tensors, Batches::count> inputs;
    std::size_t taken = 0;
    bool uploads = starts_on_host();
    Tensors uploaded;

    const Tensors& next() {
      const Tensors& batch = inputs[taken++ % Batches::count];
      if (!uploads) return batch;
      uploaded.clear();
      for (const Tensor& input : batch) uploaded.push_back(input.to(chosen_device));
      return uploaded;
    }
  };
  const auto turns = std::make_shared<Turns>();
  for (std::size_t turn = 0; turn < Batches::count; ++turn) {
    for (const Batches& batches : inputs) {
      const Tensor& input = batches[turn];
      const bool is_data = !input.requires_grad() && !input.is_sparse();
      turns->inputs[turn].push_back(turns->uploads && is_data ? on_host(input) : input);
    }
  }
  const auto workload_of = [&](const auto& step) -> Workload {
    return {.step = [turns, step] { static_cast<void>(step(turns->next())); },
            .results =
                [turns, step, calls = options.compared_calls] {
                  Results results;
                  for (int call = 0; call < calls; ++call)
                    results.push_back(values_of(step(turns->next())));
                  return results;
                },
            .inputs = inputs.size()};
  };
  if (!is_compiled()) return workload_of(function);
  const auto [step, compilation] = compiled(function, options.exact);
  Workload workload = workload_of(step);
  workload.compilation = compilation;
  return workload;
}

/// Also compares the gradients that the first call leaves in these tensors.
inline Workload with_gradients(const Tensors& tensors, Workload workload) {
  workload.results = [tensors, returned = workload.results] {
    Results results = returned();
    for (const Tensor& tensor : tensors) results.push_back(values_of(tensor.grad()));
    return results;
  };
  return workload;
}

/// A step of Adam on the cross entropy of `model(inputs)`. The logits of later steps show whether
/// the gradients and the updates of earlier ones agreed.
template <class Model>
Workload training_step(const Model& model, const Tensors& parameters, const Batches& inputs,
                       const Batches& labels, Precision precision = Precision::float32,
                       int compared_steps = 4) {
  const auto optimizer = make_optimizer<Adam>(parameters, 1e-3);
  const auto step = [=](const Tensors& in) {
    optimizer->zero_grad();
    Tensor logits;
    run_in(precision, [&] {
      logits = model(in[0]);
      return cross_entropy(logits, in[1]);
    }).backward();
    optimizer->step();
    return logits;
  };
  Workload workload = calling({inputs, labels}, step, {.compared_calls = compared_steps});
  workload.tolerance = 1e-3;  // Adam magnifies the rounding of a gradient that is nearly zero
  return workload;
}

/// 2048 bags of 32 skewed ids, in a table of a million rows of 64.
struct Bags {
  static std::int64_t usual_rows() { return sized(1'000'000, 1000); }
  static std::int64_t count() { return sized(2048, 16); }
  static constexpr std::int64_t width = 64;
  static constexpr std::int64_t length = 32;

  std::int64_t rows = usual_rows();
  Tensor table = uniform({rows, width});
  Tensor offsets = (lib::arange(count()) * length).to(chosen_device);
  Batches ids{[this] { return tensor_of(skewed_ids(count() * length, rows), {count() * length}); }};
};

/// A step of an optimizer on the table, from a random gradient of the bags.
template <class Optimizer>
Workload bag_step(BagMode mode, std::int64_t rows = Bags::usual_rows()) {
  const Bags bags{.rows = rows};
  const Tensor table = trainable(bags.table);
  const Tensor gradient = uniform({Bags::count(), Bags::width});
  const auto optimizer = make_optimizer<Optimizer>({table}, 0.01);
  const auto step = [=](const Tensors& in) {
    optimizer->zero_grad();
    Tensor result = bag(in[0], table, in[1], mode);
    result.backward(in[2]);
    optimizer->step();
    return result;
  };
  return calling({bags.ids, bags.offsets, gradient}, step, {.compared_calls = 4});
}

}  // namespace bench
