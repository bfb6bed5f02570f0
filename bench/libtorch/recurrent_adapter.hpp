#pragma once

// libtorch's side of the recurrent workloads.

#include <tuple>

#include "adapter.hpp"

namespace bench {

/// One layer as a function, from weight_ih, weight_hh, bias_ih and bias_hh.
inline auto batch_first_lstm(const Tensors& parameters) {
  return [parameters](const Tensor& x) {
    const Tensor start = torch::zeros({1, x.size(0), parameters[1].size(1)}, x.options());
    return std::get<0>(torch::lstm(x, {start, start}, parameters, /*has_biases=*/true,
                                   /*num_layers=*/1, /*dropout=*/0, /*train=*/true,
                                   /*bidirectional=*/false, /*batch_first=*/true));
  };
}

}  // namespace bench
