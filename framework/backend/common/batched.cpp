// The defaults of the kernels that take many tensors at once.

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {

void Backend::update_all(std::span<const ParameterUpdate> updates) {
  for (const auto& [rule, tensors] : updates) update(rule, tensors);
}

void Backend::norm_all(std::span<const Tensor> tensors, double order, const Tensor& out) {
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    const DimSet all = DimSet::all(tensors[i].dim());
    reduce({Reduce::Kind::norm, order}, tensors[i], all,
           reshaped(out.select(0, i), all.reduce(tensors[i].shape(), true)));
  }
}

void Backend::scale_all(std::span<const Tensor> from, const Tensor& factor,
                        std::span<const Tensor> to) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    const MapInput inputs[] = {from[i], factor};
    map(Map::mul, factor.dtype(), inputs, to[i]);
  }
}

void Backend::clamp_all(std::span<const Tensor> from, double limit, std::span<const Tensor> to) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    const MapInput inputs[] = {from[i], -limit, limit};
    map(Map::clamp, to[i].dtype(), inputs, to[i]);
  }
}

}  // namespace ember::detail
