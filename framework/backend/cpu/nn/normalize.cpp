// Layer, RMS, group and batch normalisation, forward and backward. A set is finished while it is in
// cache.

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/plans/normalization.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/normalize.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

using Kind = Normalization::Kind;

/// The fewest elements per task.
constexpr std::int64_t grain = 16384;

/// `count` runs of `length` elements, which start `stride` apart.
template <class T>
struct Runs {
  static constexpr std::int64_t lanes = Pack<T>::lanes;
  std::int64_t length;
  std::int64_t count = 1;
  std::int64_t stride = 0;
  /// What to prefetch: the next run, or where they are short, what follows each for the next set.
  std::int64_t ahead = count == 1 ? 0 : length > 64 ? stride : std::max(length, lanes);

  /// How many runs to sum at once: enough to pay for adding up the lanes, and few enough for L1.
  [[nodiscard]] std::int64_t together() const {
    return count == 1 ? 1 : std::clamp<std::int64_t>(4096 / length, 1, 64);
  }
  [[nodiscard]] Runs some_from(std::int64_t first) const {
    return {length, std::min(together(), count - first), stride, ahead};
  }

  /// The stride often makes runs evict one another, so every pass needs this.
  template <class S>
  HWY_INLINE void prefetch(Cursor at, const S* from) const {
    if (ahead > 0) __builtin_prefetch(from + at.offset + ahead, 0, 2);
  }

  template <class Term>
  [[nodiscard]] HWY_INLINE T sum(Term term) const {
    const std::int64_t whole = length / lanes, rest = length % lanes;
    Pack<T> total;
    for (std::int64_t run = 0; run < count; ++run) {
      const auto at = [&](std::int64_t i, std::int64_t used) EMBER_INLINED {
        return term(Cursor{i * lanes, run * stride + i * lanes, used});
      };
      total = total + reduce_terms<SumOp, T>(
                          whole, [&](std::int64_t i) EMBER_INLINED { return at(i, lanes); });
      if (rest > 0) total = total + select(lane_indices<T>() < rest, at(whole, rest), 0);
    }
    return hn::GetLane(reduce_lanes<SumOp>(total).raw);
  }

  template <class Body>
  HWY_INLINE void each(Body body) const {
    for (std::int64_t run = 0; run < count; ++run) {
      for (std::int64_t i = 0; i < length; i += lanes)
        body(Cursor{i, run * stride + i, length - i});
    }
  }
};

/// Whether a set lies so far from 0 that the rounding error of its sum shows beside its spread. It
/// is then summed again with its first element as the pivot, which is exact for a constant set.
template <class T>
HWY_INLINE auto is_ill_conditioned(T mean, T variance) {
  return !(mean * mean <= 256 * variance);
}

/// What the three layouts of sets below have in common.
template <class S>
struct Args : NormalizationArgs<S> {
  using T = Widened<S>;
  using NormalizationArgs<S>::NormalizationArgs;

  [[nodiscard]] T inverse_std_of(std::int64_t set) const {
    return this->inverse_std(this->variance[set]);
  }
  [[nodiscard]] T weight_of(std::int64_t channel) const {
    return this->weight == nullptr ? 1 : this->weight[channel];
  }
  [[nodiscard]] T bias_of(std::int64_t channel) const {
    return this->bias == nullptr ? 0 : this->bias[channel];
  }

  HWY_INLINE void compute_stats(std::int64_t set, const S* x, Runs<T> runs) const {
    stats_about(0, set, x, runs);
    if (HWY_UNLIKELY(this->kind != Kind::rms &&
                     is_ill_conditioned<double>(this->mean[set], this->variance[set])))
      stats_about(x[0], set, x, runs);
  }

 private:
  /// A few runs at a time are read twice while they are in cache, and their means are shifted by
  /// the first ones' to avoid cancellation.
  HWY_INLINE void stats_about(T pivot, std::int64_t set, const S* x, Runs<T> runs) const {
    double origin = 0;
    double shifts = 0;
    double squares = 0;
    for (std::int64_t first = 0; first < runs.count; first += runs.together()) {
      const Runs<T> some = runs.some_from(first);
      const auto size = static_cast<T>(some.count * some.length);
      const S* const own = x + first * runs.stride;
      const auto offset = [&](Cursor at) EMBER_INLINED {
        some.prefetch(at, own);
        return at(own) - pivot;
      };
      const T centre = this->kind == Kind::rms ? 0 : pivot + some.sum(offset) / size;
      const T squared_deviations = some.sum([&](Cursor at) EMBER_INLINED {
        const Pack<T> distance = at(own) - centre;
        return distance * distance;
      });
      if (first == 0) origin = centre;
      const auto share = static_cast<double>(some.count);
      shifts += share * (centre - origin);
      squares += share * (squared_deviations / size + (centre - origin) * (centre - origin));
    }
    const double shift = shifts / static_cast<double>(runs.count);
    this->mean[set] = static_cast<T>(origin + shift);
    this->variance[set] = static_cast<T>(squares / static_cast<double>(runs.count) - shift * shift);
  }
};

/// The pointers of backward.
template <class S>
struct Gradients {
  const S* upstream;
  S* input;
  Widened<S>*
      parts;  ///< [parts, 2, channels], which add up to the weight's and the bias's gradients
};

/// The input's gradient. `weighted` is the upstream gradient times the weight, `mean_grad` the
/// set's mean of that, and `mean_grad_x_hat` its mean of that times the normalised input `x_hat`.
template <class T>
HWY_INLINE Pack<T> input_gradient(Pack<T> weighted, PackArg<T> x_hat, PackArg<T> mean_grad,
                                  PackArg<T> mean_grad_x_hat, PackArg<T> rstd) {
  return (weighted - mean_grad - x_hat * mean_grad_x_hat) * rstd;
}

/// How many items of `size` elements go into one part of the weight's gradient: enough to make the
/// parts small beside the input.
std::int64_t items_per_part(std::int64_t items, std::int64_t size) {
  return std::max(ceil_div(grain, size), std::min<std::int64_t>(ceil_div(items, 8), 64));
}

/// Sets that are rows, with a channel in each lane: layer norm.
template <class S>
struct Rows : Args<S> {
  using T = Widened<S>;
  using Args<S>::Args;

  [[nodiscard]] std::int64_t width() const { return this->channels / this->groups; }
  [[nodiscard]] std::int64_t part_size() const {
    return items_per_part(this->batch, this->channels);
  }

  void forward(S* out) const {
    parallel_for(this->batch * this->groups, ceil_div(grain, width()),
                 [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                   for (std::int64_t set = begin; set < end; ++set) forward_row(set, out);
                 });
  }

  void backward(const Gradients<S>& grads) const {
    parallel_for(this->batch, part_size(), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      T* const part = grads.parts + begin / part_size() * 2 * this->channels;
      std::fill_n(part, 2 * this->channels, 0);
      for (std::int64_t set = begin * this->groups; set < end * this->groups; ++set)
        backward_row(set, grads, part);
    });
  }

 private:
  /// A row's share of an array with one number for each channel.
  [[nodiscard]] const T* slice_for(const T* all, std::int64_t set) const {
    return all == nullptr || this->groups == 1 ? all : all + set % this->groups * width();
  }

  HWY_INLINE void forward_row(std::int64_t set, S* out) const {
    const std::int64_t length = width();
    const S* const x = this->input + set * length;
    const T* const w = slice_for(this->weight, set);
    const T* const b = slice_for(this->bias, set);
    S* const y = out + set * length;
    this->compute_stats(set, x, {length});
    const Pack<T> centre = this->mean[set];
    const Pack<T> rstd = this->inverse_std_of(set);
    RowWalk<T>{length}.each([&](Cursor at) EMBER_INLINED {
      Pack<T> result = (at(x) - centre) * rstd;
      if (w != nullptr) result = result * at(w);
      at.put(b != nullptr ? result + at(b) : result, y);
    });
  }

  HWY_INLINE void backward_row(std::int64_t set, const Gradients<S>& grads, T* part) const {
    const RowWalk<T> row{width()};
    const S* const x = this->input + set * row.length;
    const S* const g = grads.upstream + set * row.length;
    const T* const w = slice_for(this->weight, set);
    T* const grad_weight = part + set % this->groups * row.length;
    T* const grad_bias = grad_weight + this->channels;
    const Pack<T> centre = this->mean[set];
    const Pack<T> rstd = this->inverse_std_of(set);
    const auto x_hat = [&](Cursor at) EMBER_INLINED { return (at(x) - centre) * rstd; };
    const auto weighted = [&](Cursor at)
                              EMBER_INLINED { return w != nullptr ? at(g) * at(w) : at(g); };
    const Pack<T> mean_grad_x_hat = row.fold(SumOp(), [&](Cursor at) EMBER_INLINED {
      at.put(at(grad_weight) + at(g) * x_hat(at), grad_weight);
      at.put(at(grad_bias) + at(g), grad_bias);
      return weighted(at) * x_hat(at);
    }) / row.length;
    if (grads.input == nullptr) return;
    const Pack<T> mean_grad =
        this->kind == Kind::rms ? Pack<T>() : row.fold(SumOp(), weighted) / row.length;
    S* const result = grads.input + set * row.length;
    row.each([&](Cursor at) EMBER_INLINED {
      at.put(input_gradient(weighted(at), x_hat(at), mean_grad, mean_grad_x_hat, rstd), result);
    });
  }
};

/// Sets that are made of planes, each of one item and channel: group and batch norm of images.
template <class S>
struct Planes : Args<S> {
  using T = Widened<S>;

  explicit Planes(const Normalization& plan)
      : Args<S>(plan),
        spans_batch(plan.spans_batch()),
        sets(plan.sets()),
        members(spans_batch ? 1 : this->batch * this->channels / sets),
        planes{this->inner, spans_batch ? this->batch : 1, this->channels * this->inner} {}

  [[nodiscard]] std::int64_t part_size() const { return std::min(planes.together(), planes.count); }

  void forward(S* out) const {
    if (this->kind == Kind::fixed) {  // which can go through memory in order
      return parallel_for(this->batch * this->channels, ceil_div(grain, this->inner),
                          [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                            for (std::int64_t plane = begin; plane < end; ++plane)
                              forward_planes(plane % sets, plane, {this->inner}, out);
                          });
    }
    const auto measure = [&](std::int64_t set, Runs<T> runs) EMBER_INLINED {
      this->compute_stats(set, this->input + set * members * this->inner,
                          {members * runs.length, runs.count, runs.stride});
    };
    for_each_set(measure, [&](std::int64_t set, Runs<T> runs) EMBER_INLINED {
      for (std::int64_t i = 0; i < members; ++i) forward_planes(set, set * members + i, runs, out);
    });
  }

  void backward(const Gradients<S>& grads) const {
    for_each_set([&](std::int64_t set, Runs<T> runs)
                     EMBER_INLINED { backward_set(set, runs, grads); });
  }

  bool spans_batch;
  std::int64_t sets;
  std::int64_t members;  ///< the channels of a set
  Runs<T> planes;        ///< that a set has of each

 private:
  /// Calls each `pass(set, planes)`. Short sets take a pass together, so that their latencies
  /// overlap, and the compiler is told where a set has only one run.
  template <class... Passes>
  void for_each_set(Passes... passes) const {
    const std::int64_t size = members * planes.count * planes.length;
    const std::int64_t together = ceil_div(512, size);
    parallel_for(sets, ceil_div(grain, size), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      for (std::int64_t first = begin; first < end; first += together)
        (take_pass(passes, first, std::min(first + together, end)), ...);
    });
  }

  template <class Pass>
  HWY_INLINE void take_pass(Pass pass, std::int64_t first, std::int64_t last) const {
    if (planes.count == 1) {
      for (std::int64_t set = first; set < last; ++set) pass(set, {planes.length});
    } else {
      for (std::int64_t set = first; set < last; ++set) pass(set, planes);
    }
  }

  HWY_INLINE void forward_planes(std::int64_t set, std::int64_t plane, Runs<T> runs, S* out) const {
    const std::int64_t channel = plane % this->channels;
    const S* const x = this->input + plane * this->inner;
    S* const y = out + plane * this->inner;
    const Pack<T> centre = this->mean[set];
    const Pack<T> scale = this->inverse_std_of(set) * this->weight_of(channel);
    const Pack<T> offset = this->bias_of(channel);
    runs.each([&](Cursor at) EMBER_INLINED {
      runs.prefetch(at, x);
      runs.prefetch(at, y);
      at.put((at(x) - centre) * scale + offset, y);
    });
  }

  HWY_INLINE void backward_set(std::int64_t set, Runs<T> runs, const Gradients<S>& grads) const {
    const Pack<T> centre = this->mean[set];
    const T rstd = this->inverse_std_of(set);
    double sum_grad = 0;
    double sum_grad_x_hat = 0;
    for (std::int64_t plane = set * members; plane < (set + 1) * members; ++plane) {
      const std::int64_t channel = plane % this->channels;
      T* part = grads.parts + 2 * plane - channel;
      for (std::int64_t first = 0; first < runs.count; first += runs.together()) {
        const Runs<T> some = runs.some_from(first);
        const S* const x = this->input + plane * runs.length + first * runs.stride;
        const S* const g = grads.upstream + plane * runs.length + first * runs.stride;
        const T grad_weight = rstd * some.sum([&](Cursor at) EMBER_INLINED {
          some.prefetch(at, x);
          some.prefetch(at, g);
          return at(g) * (at(x) - centre);
        });
        const T grad_bias = some.sum([&](Cursor at) EMBER_INLINED { return at(g); });
        part[0] = grad_weight;
        part[this->channels] = grad_bias;
        part += 2 * this->channels;
        sum_grad_x_hat += this->weight_of(channel) * grad_weight;
        sum_grad += this->weight_of(channel) * grad_bias;
      }
    }
    if (grads.input == nullptr) return;
    const auto size = static_cast<double>(members * runs.count * runs.length);
    const Pack<T> mean_grad = this->kind == Kind::rms ? 0 : sum_grad / size;
    const Pack<T> mean_grad_x_hat = sum_grad_x_hat / size;
    const bool is_fixed = this->kind == Kind::fixed;
    for (std::int64_t plane = set * members; plane < (set + 1) * members; ++plane) {
      const Pack<T> w = this->weight_of(plane % this->channels);
      const S* const x = this->input + plane * runs.length;
      const S* const g = grads.upstream + plane * runs.length;
      S* const result = grads.input + plane * runs.length;
      runs.each([&](Cursor at) EMBER_INLINED {
        runs.prefetch(at, x);
        runs.prefetch(at, g);
        runs.prefetch(at, result);
        const Pack<T> weighted = at(g) * w;
        at.put(is_fixed ? weighted * rstd
                        : input_gradient(weighted, (at(x) - centre) * rstd, mean_grad,
                                         mean_grad_x_hat, rstd),
               result);
      });
    }
  }
};

/// Sets that are columns, one in each lane: batch norm of [batch, channels]. Their statistics and
/// sums must be known before any row can be finished.
template <class S>
struct Columns : Args<S> {
  using T = Widened<S>;

  explicit Columns(const Normalization& plan) : Args<S>(plan), inverse_stds(this->channels) {
    for (std::int64_t set = 0; set < this->channels; ++set)
      inverse_stds[set] = this->inverse_std_of(set);
  }

  [[nodiscard]] std::int64_t part_size() const {
    return items_per_part(this->batch, this->channels);
  }

  void forward(S* out) const {
    each([&](Cursor at, Cursor own, std::int64_t /*part*/) EMBER_INLINED {
      const Pack<T> result = weighted(x_hat(at, own), own);
      at.put(this->bias != nullptr ? result + own(this->bias) : result, out);
    });
  }

  void backward(const Gradients<S>& grads) const {
    std::fill_n(grads.parts, ceil_div(this->batch, part_size()) * 2 * this->channels, 0);
    each([&](Cursor at, Cursor own, std::int64_t part) EMBER_INLINED {
      T* const grad_weight = grads.parts + part * 2 * this->channels;
      T* const grad_bias = grad_weight + this->channels;
      own.put(own(grad_weight) + at(grads.upstream) * x_hat(at, own), grad_weight);
      own.put(own(grad_bias) + at(grads.upstream), grad_bias);
    });
  }

  /// The input's gradient, once the parts are added up.
  void finish(const Gradients<S>& grads, const T* affine) const {
    const Pack<T> inverse_size = 1 / static_cast<T>(this->batch);
    each([&](Cursor at, Cursor own, std::int64_t /*part*/) EMBER_INLINED {
      const Pack<T> g = at(grads.upstream);
      const Pack<T> scale = weighted(own(inverse_stds.data()), own);
      at.put(this->kind == Kind::fixed
                 ? g * scale
                 : input_gradient(g, x_hat(at, own), own(affine + this->channels) * inverse_size,
                                  own(affine) * inverse_size, scale),
             grads.input);
    });
  }

  Scratch<T> inverse_stds;

 private:
  [[nodiscard]] HWY_INLINE Pack<T> x_hat(Cursor at, Cursor own) const {
    return (at(this->input) - own(this->mean)) * own(inverse_stds.data());
  }
  [[nodiscard]] HWY_INLINE Pack<T> weighted(Pack<T> value, Cursor own) const {
    return this->weight != nullptr ? value * own(this->weight) : value;
  }

  /// Calls `body(at, channel, part)` for every element, with its cursor and that of its channel.
  template <class Body>
  void each(Body body) const {
    parallel_for(this->batch, part_size(), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
      const std::int64_t part = begin / part_size();
      const RowWalk<T> row{this->channels};
      for (std::int64_t item = begin; item < end; ++item) {
        row.each([&](Cursor own) EMBER_INLINED {
          body(Cursor{own.index, item * row.length + own.offset, own.count}, own, part);
        });
      }
    });
  }
};

/// Finds the statistics that `Columns` needs.
template <class S, class T = Widened<S>>
void compute_column_stats(const Normalization& plan) {
  const auto reduce = [&](Reduce::Kind kind, const Tensor& statistic) {
    backend_for(statistic).reduce({kind}, plan.input, DimSet::only(0),
                                  statistic.unsqueeze(0).unsqueeze(2));
  };
  reduce(Reduce::Kind::mean, plan.mean);
  reduce(Reduce::Kind::variance, plan.variance);
  const NormalizationArgs<S> args(plan);
  RowWalk<T>{args.channels}.each([&](Cursor own) EMBER_INLINED {
    const Mask<T> again = is_ill_conditioned(own(args.mean), own(args.variance));
    if (!any(again)) return;
    const S* const x = args.input + own.offset;
    const Pack<T> pivot = own(args.input);
    const Pack<T> offsets = ColumnWalk<T>{args.batch, args.channels, own.count}.fold(
        SumOp(), [&](Cursor at) EMBER_INLINED { return at(x) - pivot; });
    own.put(select(again, pivot + offsets / args.batch, own(args.mean)), args.mean);
  });
}

template <class S>
void forward(const Normalization& plan, const Tensor& out) {
  if (plan.input.size(2) > 1) return Planes<S>(plan).forward(out.data<S>());
  if (!plan.spans_batch()) return Rows<S>(plan).forward(out.data<S>());
  if (plan.kind == Kind::batch) compute_column_stats<S>(plan);
  Columns<S>(plan).forward(out.data<S>());
}

template <class S, class T = Widened<S>>
void backward(const Normalization& plan, const NormalizationGradients& gradients) {
  Gradients<S> grads{gradients.upstream.data<S>(), gradients.input.data_or_null<S>(), nullptr};
  const auto run = [&](const auto& sets) {
    const Tensor parts =
        Tensor::empty({ceil_div(sets.batch, sets.part_size()), 2, sets.channels}, dtype_of<T>);
    grads.parts = parts.data<T>();
    sets.backward(grads);
    backend_for(parts).reduce({Reduce::Kind::sum}, parts, DimSet::only(0),
                              gradients.affine.unsqueeze(0));
  };
  if (plan.input.size(2) > 1) return run(Planes<S>(plan));
  if (!plan.spans_batch()) return run(Rows<S>(plan));
  const Columns<S> columns(plan);
  run(columns);
  if (grads.input != nullptr) columns.finish(grads, gradients.affine.data<T>());
}

void forward_kernel(const Normalization& plan, const Tensor& out) {
  dispatch_floating("normalize", out.dtype(), [&]<class S>() { forward<S>(plan, out); });
}

void backward_kernel(const Normalization& plan, const NormalizationGradients& gradients) {
  dispatch_floating("normalize", plan.input.dtype(),
                    [&]<class S>() { backward<S>(plan, gradients); });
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
