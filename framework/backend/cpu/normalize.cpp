// Layer, RMS, group and batch normalisation, forward and backward. A set is finished while it is in
// cache.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/normalization.hpp"
#include "framework/core/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/normalize.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

using Kind = Normalization::Kind;

/// The elements that are worth a thread's while.
constexpr std::int64_t grain = 16384;

template <class T, class Term>
HWY_INLINE T sum_of(std::int64_t length, Term term) {
  return hn::GetLane(Along<T>{length}.fold(Plus(), term).raw);
}

/// A plan's numbers and addresses.
template <class T>
struct Arrays {
  explicit Arrays(const Normalization& plan)
      : kind(plan.kind),
        batch(plan.input.size(0)),
        channels(plan.input.size(1)),
        inner(plan.input.size(2)),
        groups(plan.groups),
        eps(static_cast<T>(plan.eps)),
        input(plan.input.data<T>()),
        weight(plan.weight.data_or_null<T>()),
        bias(plan.bias.data_or_null<T>()),
        mean(plan.mean.data<T>()),
        variance(plan.variance.data<T>()) {}

  [[nodiscard]] T factor(std::int64_t set) const { return 1 / std::sqrt(variance[set] + eps); }
  [[nodiscard]] T weight_of(std::int64_t channel) const {
    return weight == nullptr ? 1 : weight[channel];
  }
  [[nodiscard]] T bias_of(std::int64_t channel) const {
    return bias == nullptr ? 0 : bias[channel];
  }

  /// Finds a set's statistics from `runs` runs of `length` elements, `stride` apart. Each run is
  /// read twice while it is in cache, and the runs' means count from the first one's.
  HWY_INLINE void measure(std::int64_t set, const T* x, std::int64_t length, std::int64_t runs = 1,
                          std::int64_t stride = 0) const {
    const auto count = static_cast<T>(length);
    double origin = 0;
    double shifts = 0;
    double squares = 0;
    for (std::int64_t run = 0; run < runs; ++run) {
      const T* const own = x + run * stride;
      const T centre = kind == Kind::rms ? 0 : sum_of<T>(length, [&](Spot at) EMBER_INLINED {
                                                 return at(own);
                                               }) / count;
      const T spread = sum_of<T>(length, [&](Spot at) EMBER_INLINED {
        const Pack<T> distance = at(own) - centre;
        return distance * distance;
      });
      if (run == 0) origin = centre;
      shifts += centre - origin;
      squares += spread / count + (centre - origin) * (centre - origin);
    }
    const double shift = shifts / static_cast<double>(runs);
    mean[set] = static_cast<T>(origin + shift);
    variance[set] = static_cast<T>(squares / static_cast<double>(runs) - shift * shift);
  }

  Kind kind;
  std::int64_t batch;
  std::int64_t channels;
  std::int64_t inner;
  std::int64_t groups;
  T eps;
  const T* input;
  const T* weight;
  const T* bias;
  T* mean;
  T* variance;
};

/// The addresses of backward.
template <class T>
struct Slopes {
  const T* upstream;
  T* input;
  T* parts;  ///< [parts, 2, channels], which add up to the weight's and the bias's gradients
};

/// The input's gradient, from the upstream one times the weight. `drift` is the set's mean of that,
/// and `stretch` its mean of that times the standardised input.
template <class T>
HWY_INLINE Pack<T> slope(Pack<T> weighted, Like<T> standard, Like<T> drift, Like<T> stretch,
                         Like<T> factor) {
  return (weighted - drift - standard * stretch) * factor;
}

/// How many items of `size` elements go into one part of the weight's gradient: enough to make the
/// parts small beside the input.
std::int64_t items_per_part(std::int64_t items, std::int64_t size) {
  return std::max(ceil_div(grain, size), std::min<std::int64_t>(ceil_div(items, 8), 64));
}

/// Sets that are rows, with a channel in each lane: layer norm.
template <class T>
struct Rows : Arrays<T> {
  using Arrays<T>::Arrays;

  [[nodiscard]] std::int64_t width() const { return this->channels / this->groups; }
  [[nodiscard]] std::int64_t part_size() const {
    return items_per_part(this->batch, this->channels);
  }

  void forward(T* out) const {
    parallel_for(this->batch * this->groups, ceil_div(grain, width()),
                 [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                   for (std::int64_t set = begin; set < end; ++set) forward_row(set, out);
                 });
  }

  void backward(const Slopes<T>& slopes) const {
    parallel_for(this->batch, part_size(), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      T* const part = slopes.parts + begin / part_size() * 2 * this->channels;
      std::fill_n(part, 2 * this->channels, 0);
      for (std::int64_t set = begin * this->groups; set < end * this->groups; ++set)
        backward_row(set, slopes, part);
    });
  }

 private:
  /// A row's share of an array with one number for each channel.
  [[nodiscard]] const T* share(const T* all, std::int64_t set) const {
    return all == nullptr || this->groups == 1 ? all : all + set % this->groups * width();
  }

  HWY_INLINE void forward_row(std::int64_t set, T* out) const {
    const std::int64_t length = width();
    const T* const x = this->input + set * length;
    const T* const w = share(this->weight, set);
    const T* const b = share(this->bias, set);
    T* const y = out + set * length;
    this->measure(set, x, length);
    const Pack<T> centre = this->mean[set];
    const Pack<T> factor = this->factor(set);
    Along<T>{length}.each([&](Spot at) EMBER_INLINED {
      Pack<T> result = (at(x) - centre) * factor;
      if (w != nullptr) result = result * at(w);
      at.put(b != nullptr ? result + at(b) : result, y);
    });
  }

  HWY_INLINE void backward_row(std::int64_t set, const Slopes<T>& slopes, T* part) const {
    const Along<T> row{width()};
    const T* const x = this->input + set * row.length;
    const T* const g = slopes.upstream + set * row.length;
    const T* const w = share(this->weight, set);
    T* const of_weight = part + set % this->groups * row.length;
    T* const of_bias = of_weight + this->channels;
    const Pack<T> centre = this->mean[set];
    const Pack<T> factor = this->factor(set);
    const auto standard = [&](Spot at) EMBER_INLINED { return (at(x) - centre) * factor; };
    const auto weighted = [&](Spot at)
                              EMBER_INLINED { return w != nullptr ? at(g) * at(w) : at(g); };
    const Pack<T> stretch = row.fold(Plus(), [&](Spot at) EMBER_INLINED {
      at.put(at(of_weight) + at(g) * standard(at), of_weight);
      at.put(at(of_bias) + at(g), of_bias);
      return weighted(at) * standard(at);
    }) / row.length;
    if (slopes.input == nullptr) return;
    const Pack<T> drift =
        this->kind == Kind::rms ? Pack<T>() : row.fold(Plus(), weighted) / row.length;
    T* const result = slopes.input + set * row.length;
    row.each([&](Spot at) EMBER_INLINED {
      at.put(slope(weighted(at), standard(at), drift, stretch, factor), result);
    });
  }
};

/// Sets that are made of planes, each of one item and channel: group and batch norm of images.
template <class T>
struct Planes : Arrays<T> {
  explicit Planes(const Normalization& plan)
      : Arrays<T>(plan),
        spans_batch(plan.spans_batch()),
        sets(plan.sets()),
        count(this->batch * this->channels / sets),
        step(spans_batch ? this->channels : 1) {}

  [[nodiscard]] static std::int64_t part_size() { return 1; }

  void forward(T* out) const {
    if (this->kind == Kind::fixed) {  // which can go through memory in order
      return parallel_for(sets * count, ceil_div(grain, this->inner),
                          [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                            for (std::int64_t plane = begin; plane < end; ++plane)
                              forward_plane(plane % sets, plane, out);
                          });
    }
    for_each_set([&](std::int64_t set) HWY_ATTR {
      const T* const x = this->input + plane_of(set, 0) * this->inner;
      this->measure(set, x, this->inner * (spans_batch ? 1 : count), spans_batch ? count : 1,
                    step * this->inner);
      for (std::int64_t i = 0; i < count; ++i) forward_plane(set, plane_of(set, i), out);
    });
  }

  void backward(const Slopes<T>& slopes) const {
    for_each_set([&](std::int64_t set) HWY_ATTR { backward_set(set, slopes); });
  }

  bool spans_batch;
  std::int64_t sets;
  std::int64_t count;  ///< of a set's planes
  std::int64_t step;   ///< from one of them to the next

 private:
  [[nodiscard]] std::int64_t plane_of(std::int64_t set, std::int64_t i) const {
    return (spans_batch ? set : set * count) + i * step;
  }

  template <class Body>
  void for_each_set(Body body) const {
    parallel_for(sets, ceil_div(grain, count * this->inner),
                 [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                   for (std::int64_t set = begin; set < end; ++set) body(set);
                 });
  }

  HWY_INLINE void forward_plane(std::int64_t set, std::int64_t plane, T* out) const {
    const std::int64_t channel = plane % this->channels;
    const T* const x = this->input + plane * this->inner;
    T* const y = out + plane * this->inner;
    const Pack<T> centre = this->mean[set];
    const Pack<T> scale = this->factor(set) * this->weight_of(channel);
    const Pack<T> offset = this->bias_of(channel);
    Along<T>{this->inner}.each([&](Spot at)
                                   EMBER_INLINED { at.put((at(x) - centre) * scale + offset, y); });
  }

  HWY_INLINE void backward_set(std::int64_t set, const Slopes<T>& slopes) const {
    const std::int64_t length = this->inner;
    const Pack<T> centre = this->mean[set];
    const T factor = this->factor(set);
    double drift = 0;
    double stretch = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t plane = plane_of(set, i);
      const std::int64_t channel = plane % this->channels;
      const T* const x = this->input + plane * length;
      const T* const g = slopes.upstream + plane * length;
      const T of_weight = factor * sum_of<T>(length, [&](Spot at) EMBER_INLINED {
                            return at(g) * (at(x) - centre);
                          });
      const T of_bias = sum_of<T>(length, [&](Spot at) EMBER_INLINED { return at(g); });
      T* const part = slopes.parts + 2 * plane - channel;
      part[0] = of_weight;
      part[this->channels] = of_bias;
      stretch += this->weight_of(channel) * of_weight;
      drift += this->weight_of(channel) * of_bias;
    }
    if (slopes.input == nullptr) return;
    const auto size = static_cast<double>(count * length);
    const Pack<T> mean_drift = this->kind == Kind::rms ? 0 : drift / size;
    const Pack<T> mean_stretch = stretch / size;
    const bool is_fixed = this->kind == Kind::fixed;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t plane = plane_of(set, i);
      const Pack<T> w = this->weight_of(plane % this->channels);
      const T* const x = this->input + plane * length;
      const T* const g = slopes.upstream + plane * length;
      T* const result = slopes.input + plane * length;
      Along<T>{length}.each([&](Spot at) EMBER_INLINED {
        const Pack<T> weighted = at(g) * w;
        at.put(is_fixed
                   ? weighted * factor
                   : slope(weighted, (at(x) - centre) * factor, mean_drift, mean_stretch, factor),
               result);
      });
    }
  }
};

/// Sets that are columns, one in each lane: batch norm of [batch, channels]. Their statistics and
/// sums must be known before any row can be finished.
template <class T>
struct Columns : Arrays<T> {
  explicit Columns(const Normalization& plan) : Arrays<T>(plan), factors(this->channels) {
    for (std::int64_t set = 0; set < this->channels; ++set) factors[set] = this->factor(set);
  }

  [[nodiscard]] std::int64_t part_size() const {
    return items_per_part(this->batch, this->channels);
  }

  void forward(T* out) const {
    each([&](Spot at, Spot own, std::int64_t /*part*/) EMBER_INLINED {
      const Pack<T> result = weighted(standard(at, own), own);
      at.put(this->bias != nullptr ? result + own(this->bias) : result, out);
    });
  }

  void backward(const Slopes<T>& slopes) const {
    std::fill_n(slopes.parts, ceil_div(this->batch, part_size()) * 2 * this->channels, 0);
    each([&](Spot at, Spot own, std::int64_t part) EMBER_INLINED {
      T* const of_weight = slopes.parts + part * 2 * this->channels;
      T* const of_bias = of_weight + this->channels;
      own.put(own(of_weight) + at(slopes.upstream) * standard(at, own), of_weight);
      own.put(own(of_bias) + at(slopes.upstream), of_bias);
    });
  }

  /// The input's gradient, once the parts are added up.
  void finish(const Slopes<T>& slopes, const T* affine) const {
    const Pack<T> portion = 1 / static_cast<T>(this->batch);
    each([&](Spot at, Spot own, std::int64_t /*part*/) EMBER_INLINED {
      const Pack<T> g = at(slopes.upstream);
      const Pack<T> scale = weighted(own(factors.data()), own);
      at.put(this->kind == Kind::fixed
                 ? g * scale
                 : slope(g, standard(at, own), own(affine + this->channels) * portion,
                         own(affine) * portion, scale),
             slopes.input);
    });
  }

  Scratch<T> factors;

 private:
  [[nodiscard]] HWY_INLINE Pack<T> standard(Spot at, Spot own) const {
    return (at(this->input) - own(this->mean)) * own(factors.data());
  }
  [[nodiscard]] HWY_INLINE Pack<T> weighted(Pack<T> value, Spot own) const {
    return this->weight != nullptr ? value * own(this->weight) : value;
  }

  /// Calls `body(spot, own, part)` for every element. `own` is its channel's spot.
  template <class Body>
  void each(Body body) const {
    parallel_for(this->batch, part_size(), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      const std::int64_t part = begin / part_size();
      const Along<T> row{this->channels};
      for (std::int64_t item = begin; item < end; ++item) {
        row.each([&](Spot own) EMBER_INLINED {
          body(Spot{own.index, item * row.length + own.offset, own.count}, own, part);
        });
      }
    });
  }
};

template <class T>
void forward(const Normalization& plan, const Tensor& out) {
  if (plan.input.size(2) > 1) return Planes<T>(plan).forward(out.data<T>());
  if (!plan.spans_batch()) return Rows<T>(plan).forward(out.data<T>());
  if (plan.kind == Kind::batch) {
    const auto measure = [&](Reduce::Kind kind, const Tensor& statistic) {
      backend_for(out).reduce({kind}, plan.input, DimSet::only(0),
                              statistic.unsqueeze(0).unsqueeze(2));
    };
    measure(Reduce::Kind::mean, plan.mean);
    measure(Reduce::Kind::variance, plan.variance);
  }
  Columns<T>(plan).forward(out.data<T>());
}

template <class T>
void backward(const Normalization& plan, const NormalizationGradients& gradients) {
  Slopes<T> slopes{gradients.upstream.data<T>(), gradients.input.data_or_null<T>(), nullptr};
  const auto run = [&](const auto& sets) {
    const Tensor parts =
        Tensor::empty({ceil_div(sets.batch, sets.part_size()), 2, sets.channels}, dtype_of<T>);
    slopes.parts = parts.data<T>();
    sets.backward(slopes);
    backend_for(parts).reduce({Reduce::Kind::sum}, parts, DimSet::only(0),
                              gradients.affine.unsqueeze(0));
  };
  if (plan.input.size(2) > 1) return run(Planes<T>(plan));
  if (!plan.spans_batch()) return run(Rows<T>(plan));
  const Columns<T> columns(plan);
  run(columns);
  if (slopes.input != nullptr) columns.finish(slopes, gradients.affine.data<T>());
}

void forward_kernel(const Normalization& plan, const Tensor& out) {
  (out.dtype() == DType::float32 ? forward<float> : forward<double>)(plan, out);
}

void backward_kernel(const Normalization& plan, const NormalizationGradients& gradients) {
  (plan.input.dtype() == DType::float32 ? backward<float> : backward<double>)(plan, gradients);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::normalize(const Normalization& plan, const Tensor& out) {
  EMBER_FOR_TARGET(forward_kernel)(plan, out);
}

void CpuBackend::normalize_backward(const Normalization& plan,
                                    const NormalizationGradients& gradients) {
  EMBER_FOR_TARGET(backward_kernel)(plan, gradients);
}

}  // namespace ember::detail::cpu
#endif
