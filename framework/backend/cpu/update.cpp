// Optimizer steps: one pass over a parameter, or over the rows that its gradient stores.

#include <algorithm>
#include <utility>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/prefetch.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/update.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

#define EMBER_FORMULA HWY_INLINE
#include "framework/backend/update_formulas-inl.hpp"
#undef EMBER_FORMULA

constexpr std::int64_t elements_per_task = 16384;

/// A stretch of the parameter and its gradient, which is null where it is zero.
template <class S>
struct Stretch {
  std::int64_t start;
  std::int64_t count;
  const S* gradient;
};

template <class S>
class Stepper {
  using T = Widened<S>;

 public:
  Stepper(const UpdateRule& rule, const UpdateTensors& tensors)
      : rule_(rule),
        kernel_(kernel_for(
            rule.kind,
            std::make_index_sequence<static_cast<std::size_t>(UpdateRule::Kind::count)>())),
        parameter_(tensors.parameter.data<S>()),
        gradient_(tensors.gradient.data<const S>()),
        rows_(tensors.rows.data_or_null<const std::int64_t>()),
        stored_(tensors.rows.numel()),
        height_(rows_ != nullptr ? tensors.parameter.size(0) : 1),
        width_(rows_ != nullptr ? tensors.parameter.size(1) : tensors.parameter.numel()) {
    for (int k = 0; k < max_update_states; ++k)
      states_[k] = tensors.states[k].template data_or_null<T>();
  }

  void run(bool every_row) const {
    const std::int64_t rows_per_task =
        ceil_div(elements_per_task, std::max<std::int64_t>(width_, 16));
    if (rows_ == nullptr) {
      parallel_for(height_ * width_, elements_per_task,
                   [this](std::int64_t begin, std::int64_t end) {
                     step({begin, end - begin, gradient_ + begin});
                   });
    } else if (every_row) {
      parallel_for(height_, rows_per_task,
                   [this](std::int64_t begin, std::int64_t end) { step_all_rows(begin, end); });
    } else {
      parallel_for(stored_, rows_per_task,
                   [this](std::int64_t begin, std::int64_t end) { step_stored_rows(begin, end); });
    }
  }

 private:
  using Kernel = void (*)(const Stepper&, const Factors<Pack<T>>&, Stretch<S>);

  template <UpdateRule::Kind kind>
  static void kernel(const Stepper& self, const Factors<Pack<T>>& factors, Stretch<S> stretch) {
    constexpr int states = state_count(kind);
    S* const parameter = self.parameter_ + stretch.start;
    T* state[max_update_states] = {};
    for (int k = 0; k < states; ++k) state[k] = self.states_[k] + stretch.start;

    for (std::int64_t i = 0; i < stretch.count; i += Pack<T>::lanes) {
      const std::int64_t left = stretch.count - i;
      Pack<T> p = load(parameter + i, left);
      Pack<T> s[max_update_states];
      for (int k = 0; k < states; ++k) s[k] = load(state[k] + i, left);
      take_step<kind>(factors, p,
                      stretch.gradient != nullptr ? load(stretch.gradient + i, left) : Pack<T>(),
                      s);
      store(p, parameter + i, left);
      for (int k = 0; k < states; ++k) store(s[k], state[k] + i, left);
    }
  }

  template <std::size_t... kinds>
  static Kernel kernel_for(UpdateRule::Kind kind, std::index_sequence<kinds...> /*all*/) {
    constexpr Kernel kernels[] = {&kernel<static_cast<UpdateRule::Kind>(kinds)>...};
    return kernels[static_cast<std::size_t>(kind)];
  }

  [[nodiscard]] HWY_INLINE Stretch<S> stored_row(std::int64_t i) const {
    return {rows_[i] * width_, width_, gradient_ + i * width_};
  }

  HWY_NOINLINE void step(Stretch<S> stretch) const {
    kernel_(*this, Factors<Pack<T>>(rule_), stretch);
  }

  HWY_NOINLINE void step_stored_rows(std::int64_t begin, std::int64_t end) const {
    const Factors<Pack<T>> factors(rule_);
    for (std::int64_t i = begin; i < end; ++i) {
      if (i + prefetch_distance < stored_) {
        const std::int64_t ahead = rows_[i + prefetch_distance] * width_;
        prefetch_row(parameter_ + ahead, width_);
        for (const T* state : states_) {
          if (state != nullptr) prefetch_row(state + ahead, width_);
        }
      }
      kernel_(*this, factors, stored_row(i));
    }
  }

  HWY_NOINLINE void step_all_rows(std::int64_t row, std::int64_t end) const {
    const Factors<Pack<T>> factors(rule_);
    for (std::int64_t i = std::lower_bound(rows_, rows_ + stored_, row) - rows_; row < end; ++i) {
      const std::int64_t next = i < stored_ ? std::min(rows_[i], end) : end;
      kernel_(*this, factors, {row * width_, (next - row) * width_, nullptr});
      if (next < end) kernel_(*this, factors, stored_row(i));
      row = next + 1;
    }
  }

  const UpdateRule& rule_;
  Kernel kernel_;
  S* parameter_;
  const S* gradient_;
  T* states_[max_update_states];
  const std::int64_t* rows_;
  std::int64_t stored_;
  std::int64_t height_;
  std::int64_t width_;
};

void update_parameter(const UpdateRule& rule, const UpdateTensors& tensors) {
  dispatch_floating("update", tensors.parameter.dtype(),
                    [&]<class S>() { Stepper<S>(rule, tensors).run(tensors.every_row); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::update(const UpdateRule& rule, const UpdateTensors& tensors) {
  EMBER_FOR_TARGET(update_parameter)(rule, tensors);
}

}  // namespace ember::detail::cpu
#endif
