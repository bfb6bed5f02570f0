#include "framework/optim/lbfgs.hpp"

#include <algorithm>
#include <cmath>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/profile_scope.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/parts.hpp"
#include "framework/ops/arithmetic.hpp"
#include "framework/ops/join.hpp"
#include "framework/ops/reduce.hpp"
#include "framework/optim/lbfgs/history.hpp"
#include "framework/optim/lbfgs/line_search.hpp"

namespace ember::optim {

using namespace detail;

namespace {

double number_in(const Variable& x) { return read_scalar(value_of(x).tensor).to<double>(); }
double largest_magnitude(const Variable& x) { return x.numel() > 0 ? number_in(amax(abs(x))) : 0; }

/// With `max_eval` set.
LBFGSOptions checked_lbfgs(LBFGSOptions options) {
  const auto check_count = [](const char* option, std::int64_t count, std::int64_t least) {
    if (count < least) fail("LBFGS: {} must be at least {}, but is {}", option, least, count);
  };
  check_option("LBFGS", "lr", options.lr);
  check_option("LBFGS", "tolerance_grad", options.tolerance_grad);
  check_option("LBFGS", "tolerance_change", options.tolerance_change);
  check_count("max_iter", options.max_iter, 0);
  check_count("history_size", options.history_size, 1);
  const std::int64_t spare = std::min(options.max_iter / 4, INT64_MAX - options.max_iter);
  const std::int64_t max_eval = options.max_eval.value_or(options.max_iter + spare);
  check_count("max_eval", max_eval, options.max_iter > 0 ? 1 : 0);
  options.max_eval = max_eval;
  if (options.line_search_fn > LineSearch::strong_wolfe) {
    fail("LBFGS: line_search_fn must be none or strong_wolfe, but is {}",
         static_cast<int>(options.line_search_fn));
  }
  return options;
}

io::Parts lbfgs_parts(auto& options, auto& max_eval) {
  return {{"lr", options.lr},
          {"max_iter", options.max_iter},
          {"max_eval", max_eval},
          {"tolerance_grad", options.tolerance_grad},
          {"tolerance_change", options.tolerance_change},
          {"history_size", options.history_size},
          {"line_search_fn", options.line_search_fn},
          {"maximize", options.maximize}};
}

/// Parameters as one vector, in the widest of their dtypes and at least float32.
struct FlatParameters {
  explicit FlatParameters(Variables all) : parts(std::move(all)), device(parts.at(0).device()) {
    for (const Variable& part : parts) {
      const Tensor& own = value_of(part).tensor;
      check_same_device("LBFGS", value_of(parts[0]).tensor, own);
      if (own.shard() != nullptr)
        fail("LBFGS: the parameter of shape {} is sharded, but it needs whole ones", own.shape());
      dtype = promote_types(dtype, own.dtype());
      size += own.numel();
    }
  }

  [[nodiscard]] Variable values() const {
    Variables pieces;
    for (const Variable& part : parts) pieces.push_back(part.to(dtype).flatten());
    return cat(pieces);
  }

  /// Zeros stand for those that are missing.
  [[nodiscard]] Variable gradient() const {
    Variables pieces;
    for (const Variable& part : parts) {
      const Variable own = part.grad();
      pieces.push_back(own.defined() ? densify(own).to(dtype).flatten()
                                     : Variable(filled({part.numel()}, 0, dtype, device)));
    }
    return cat(pieces);
  }

  void assign(const Variable& vector) const {
    std::int64_t first = 0;
    for (const Variable& part : parts) {
      part.copy_(vector.narrow(0, first, part.numel()).reshape(part.shape()));
      first += part.numel();
    }
  }

  Variables parts;
  Device device;
  DType dtype = DType::float32;
  std::int64_t size = 0;
};

/// The iterations of one step.
class QuasiNewtonRun {
 public:
  QuasiNewtonRun(const FlatParameters& parameters, const LBFGSOptions& options,
                 FunctionRef<Variable()> closure)
      : parameters_(parameters), options_(options), closure_(closure) {}

  /// Returns the first loss. `iterations` counts those of earlier steps too.
  Variable descend(CurvatureHistory& history, std::int64_t& iterations) {
    Variable first_loss = evaluate();
    for (std::int64_t left = options_.max_iter; left > 0 && !is_stationary(); --left) {
      const Variable direction = history.direction_at(gradient_);
      const double slope = number_in((gradient_ * direction).sum());
      double length = options_.lr;
      // Nothing is known of the loss's scale at first.
      if (++iterations == 1) length *= std::min(1.0, 1 / number_in(abs(gradient_).sum()));
      history.set_move(direction * length);
      if (slope > -options_.tolerance_change) break;

      const double last_loss = loss_;
      const Variable origin = parameters_.values();
      const bool searches = options_.line_search_fn == LineSearch::strong_wolfe;
      if (searches) length = search(origin, direction, slope, length);
      parameters_.assign(add(origin, direction, {.alpha = length}));
      const Variable move = direction * length;
      history.set_move(move);
      if (left == 1) break;
      if (!searches) (void)evaluate();
      if (evaluations_ >= options_.max_eval ||
          largest_magnitude(move) <= options_.tolerance_change ||
          std::abs(loss_ - last_loss) < options_.tolerance_change)
        break;
    }
    return first_loss;
  }

 private:
  /// Sets `loss_` and `gradient_`, and returns what the closure did.
  Variable evaluate() {
    Variable loss = closure_();
    if (!loss.defined()) fail("LBFGS: the closure must return the loss, but it is undefined");
    if (loss.numel() != 1)
      fail("LBFGS: the closure must return one number, but gave shape {}", loss.shape());
    ++evaluations_;
    loss_ = (options_.maximize ? -1 : 1) * number_in(densify(loss));
    gradient_ = options_.maximize ? -parameters_.gradient() : parameters_.gradient();
    return loss;
  }

  [[nodiscard]] bool is_stationary() const {
    return largest_magnitude(gradient_) <= options_.tolerance_grad;
  }

  /// Returns the length, and sets `loss_` and `gradient_` to those there.
  double search(const Variable& origin, const Variable& direction, double slope, double length) {
    const WolfeSearch line{{0, loss_, slope, gradient_},
                           length,
                           largest_magnitude(direction),
                           options_.max_eval.value_or(0) - evaluations_};
    const LinePoint found = search_strong_wolfe(line, [&](double trial) {
      parameters_.assign(add(origin, direction, {.alpha = trial}));
      (void)evaluate();
      return LinePoint{trial, loss_, number_in((gradient_ * direction).sum()), gradient_};
    });
    loss_ = found.loss;
    gradient_ = found.gradient;
    return found.length;
  }

  const FlatParameters& parameters_;
  const LBFGSOptions& options_;
  FunctionRef<Variable()> closure_;
  std::int64_t evaluations_ = 0;
  double loss_ = 0;
  Variable gradient_;
};

}  // namespace

LBFGS::LBFGS(const Variables& parameters, const Options& options)
    : Optimizer("LBFGS"), options_(checked_lbfgs(options)) {
  add_group(parameters);
  check_has_parameters();
}

Variable LBFGS::step(FunctionRef<Variable()> closure) {
  refuse_capture("takes a step of LBFGS, which branches on the loss; compile its closure instead");
  const ProfileOperation profiled(name());
  const bool autocasts = autocast_enabled;
  const NoGrad no_grad;
  const NoAutocast full_precision;
  const auto recorded = [&] {
    const EnableGrad recording;
    const ModeGuard as_called(autocast_enabled, autocasts);
    return closure();
  };
  const FlatParameters flat(parameters());
  const Options settings = options_;
  const Variable start = flat.values();
  // All the state is kept with the first parameter.
  CurvatureHistory history(slots_[0].named_states, settings.history_size, start);
  std::int64_t iterations = slots_[0].steps;
  try {
    Variable loss = QuasiNewtonRun(flat, settings, recorded).descend(history, iterations);
    slots_[0].named_states = history.saved();
    slots_[0].steps = iterations;
    for (const Slot& slot : slots_) {
      if (!slot.parameter.grad().defined()) warn_if_replaced(slot);
    }
    return loss;
  } catch (...) {
    flat.assign(start);
    throw;
  }
}

void LBFGS::take_step() { fail("LBFGS: step needs a closure that evaluates the loss"); }

auto LBFGS::options() const -> const Options& {
  refuse_capture("reads the options of LBFGS");
  return options_;
}

double LBFGS::lr(std::size_t group) const {
  check_group(group);
  return options().lr;
}

void LBFGS::adjust(std::size_t group, double lr, std::optional<double> momentum) {
  refuse_setting_in_capture();
  check_group(group);
  if (momentum) refuse_momentum();
  check_option(name(), "lr", lr);
  options_.lr = lr;
}

StateDict LBFGS::save_options() const {
  const std::int64_t max_eval = options_.max_eval.value_or(0);
  return io::pack(
      {{"0", io::pack(lbfgs_parts(options_, max_eval))}, {"shapes", parameter_shapes()}});
}

auto LBFGS::plan_options(const StateDict& state) const -> OptionsLoad {
  StateDict saved;
  std::vector<std::string> shapes;
  io::unpack({{"0", saved}, {"shapes", shapes}}, state);
  check_parameter_shapes(shapes);
  Options loaded;
  std::int64_t max_eval = 0;
  io::unpack(lbfgs_parts(loaded, max_eval), saved);
  loaded.max_eval = max_eval;
  return [loaded = checked_lbfgs(loaded)](Optimizer& optimizer, bool only_rates) {
    Options& own = static_cast<LBFGS&>(optimizer).options_;
    if (!only_rates) own = loaded;
    own.lr = loaded.lr;
  };
}

auto LBFGS::planned_slot(std::size_t index, std::int64_t steps, StateDict saved,
                         LoadPlan& plan) const -> Slot {
  const Slot& old = slots_[index];
  Slot slot{old.parameter, old.group, old.states, steps};
  if (index == 0 && steps > 0) {
    const FlatParameters flat(parameters());
    for (const std::string& key : CurvatureHistory::keys(std::max<std::size_t>(saved.size(), 1))) {
      const auto entry = saved.extract(key);
      if (!entry) fail("{} is missing", key);
      const Tensor& given = dense(name(), entry.mapped());
      const Tensor place = Tensor::empty({flat.size}, flat.dtype, flat.device);
      if (!fits(given, place))
        fail("{} has shape {}, but the parameters need {}", key, given.shape(), place.shape());
      plan.copies.push_back({"state.0." + key, given, place});
      slot.named_states.emplace(key, place);
    }
  }
  io::unpack({}, std::move(saved));  // refuses any other key
  return slot;
}

}  // namespace ember::optim
