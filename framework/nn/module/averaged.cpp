#include "framework/nn/averaged.hpp"

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/core/fail.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/compare.hpp"
#include "framework/ops/creation.hpp"

namespace ember::detail {
namespace {

constexpr const char* averaging_name = "update_parameters";

void check_same_members(const char* kind, const NamedVariables& own, const NamedVariables& given) {
  if (own.size() != given.size())
    fail("{}: the average has {} {}, but the model {}", averaging_name, own.size(), kind,
         given.size());
  for (std::size_t i = 0; i < own.size(); ++i) {
    const Tensor& target = dense(averaging_name, own[i].second);
    const Tensor& source = dense(averaging_name, given[i].second);
    if (own[i].first != given[i].first || target.shape() != source.shape()) {
      fail("{}: the average has {} {} where the model has {} {}", averaging_name, own[i].first,
           target.shape(), given[i].first, source.shape());
    }
  }
}

}  // namespace

Averager::Averager(const nn::AveragingOptions& options)
    : n_averaged(buffer("n_averaged", zeros({}, {.dtype = DType::int64}))), options_(options) {
  if (options.decay && !(*options.decay >= 0 && *options.decay <= 1))
    fail("AveragedModel: decay must be from 0 to 1, but is {}", *options.decay);
}

void Averager::update(const nn::Module& average, const nn::Module& model) const {
  const NamedVariables parameters = average.named_parameters();
  const NamedVariables buffers = average.named_buffers();
  const NamedVariables new_parameters = model.named_parameters();
  const NamedVariables new_buffers = model.named_buffers();
  check_same_members("parameters", parameters, new_parameters);
  check_same_members("buffers", buffers, new_buffers);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& target = value_of(parameters[i].second).tensor;
    check_writable(averaging_name, target);
    if (target.may_overlap(value_of(new_parameters[i].second).tensor))
      fail("{}: the average shares {} with the model", averaging_name, parameters[i].first);
  }

  // The count stays a tensor, so that a compiled step replays.
  const NoGrad no_grad;
  Variable is_first = n_averaged == 0;
  Variable share = options_.decay ? Variable() : 1 / (n_averaged.to(DType::float64) + 1);
  const auto take_in = [&](const Variable& target, const Variable& source, bool averages) {
    if (!averages || !is_floating(target.dtype())) return (void)target.copy_(source);
    is_first = is_first.to(target.device());
    if (share.defined()) share = share.to(target.device());
    const Variable value = source.to(target.device()).to(target.dtype());
    const Variable mixed =
        share.defined() ? lerp(target, value, share) : lerp(target, value, 1 - *options_.decay);
    target.copy_(where(is_first, value, mixed));
  };
  for (std::size_t i = 0; i < parameters.size(); ++i)
    take_in(parameters[i].second, new_parameters[i].second, true);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    take_in(buffers[i].second, new_buffers[i].second, options_.use_buffers);
  n_averaged += 1;
}

}  // namespace ember::detail
