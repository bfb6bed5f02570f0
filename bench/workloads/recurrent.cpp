// Recurrent models.

#include "bench/workloads/common.hpp"
#include "recurrent_adapter.hpp"

namespace bench {
namespace {

/// An LSTM with a linear head on its last output.
Workload lstm_step() {
  const std::int64_t batch = sized(32, 4);
  const std::int64_t length = sized(64, 4);
  const std::int64_t width = sized(128, 8);
  const std::int64_t units = sized(256, 16);
  const std::int64_t classes = 10;
  Tensors parameters{parameter({4 * units, width}, units), parameter({4 * units, units}, units),
                     parameter({4 * units}, units), parameter({4 * units}, units)};
  const Layer lstm = batch_first_lstm(parameters);
  const Tensor weight = parameters.emplace_back(parameter({classes, units}, units));
  const Tensor bias = parameters.emplace_back(parameter({classes}, units));
  const auto model = [=](const Tensor& x) {
    return lib::linear(lstm(x).select(1, -1), weight, bias);
  };
  const Batches inputs([=] { return uniform({batch, length, width}); });
  const Batches labels([=] { return tensor_of(uniform_ids(batch, classes), {batch}); });
  return training_step(model, parameters, inputs, labels);
}

const Group recurrent_models{{"step-lstm", lstm_step}};

}  // namespace
}  // namespace bench
