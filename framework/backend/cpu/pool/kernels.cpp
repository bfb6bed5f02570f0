// Pools one tile: packs it into a padded buffer, reduces each axis, and writes it out.

#include <algorithm>
#include <cstring>
#include <limits>

#include "framework/backend/cpu/pool/tiles.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/pool/kernels.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/pool/fold-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// The fewest elements per task.
constexpr std::int64_t grain = 32768;

/// What each window's sum is divided by: the product of a factor from each axis.
template <class T>
class Divisors {
 public:
  explicit Divisors(const Pooling& plan)
      : starts_{0, plan.axes[0].output, plan.axes[0].output + plan.axes[1].output},
        factors_(plan.kind == Pooling::Kind::max ? 0 : starts_[2] + plan.axes[2].output) {
    if (plan.kind == Pooling::Kind::max) return;
    for (int a = 0; a < max_window_axes; ++a) {
      const WindowAxis& axis = plan.axes[a];
      T* const factors = factors_.data() + starts_[a];
      if (plan.kind == Pooling::Kind::sum) {
        std::fill_n(factors, axis.output, static_cast<T>(a == 0 ? plan.divisor : 1));
        continue;
      }
      // Only windows whose first or last tap is off the input can differ.
      std::fill_n(factors, axis.output, static_cast<T>(axis.kernel));
      const IndexRange ends[] = {{0, axis.windows_inside(0).begin},
                                 {axis.windows_inside(axis.kernel - 1).end, axis.output}};
      for (const IndexRange& end : ends) {
        for (std::int64_t w = end.begin; w < end.end; ++w) {
          factors[w] = static_cast<T>(plan.taps(axis, w).counted);
        }
      }
    }
  }

  [[nodiscard]] T of_row(std::int64_t d, std::int64_t h) const {
    return factors_[d] * factors_[starts_[1] + h];
  }
  [[nodiscard]] const T* along_row() const { return factors_.data() + starts_[2]; }

 private:
  std::array<std::int64_t, max_window_axes> starts_;
  Scratch<T> factors_;
};

/// Covers `count` elements by calls of `body(start, length)` for a vector or less. The last may
/// repeat some elements, since a partial vector is slow.
template <class T, class Body>
HWY_INLINE void each_vector(std::int64_t count, Body body) {
  constexpr std::int64_t lanes = Pack<T>::lanes;
  if (count < lanes) return body(0, count);
  for (std::int64_t i = 0; i < count - lanes; i += lanes) body(i, lanes);
  body(count - lanes, lanes);
}

/// Stores each lane with a zero after it.
template <class T>
HWY_INLINE void store_spaced(Pack<T> x, T* to) {
  hn::StoreInterleaved2(x.raw, Pack<T>().raw, typename Pack<T>::Tag(), to);
}

template <class T>
Prefetcher::Stream stream_of(const T* first, std::int64_t count) {
  return {reinterpret_cast<const std::byte*>(first), count * std::int64_t{sizeof(T)}};
}

template <class S, Fold fold>
class Kernel {
  using T = Widened<S>;

 public:
  Kernel(const Tiles& tiles, const Tensor& source, const Tensor& out, const Tensor& positions)
      : tiles_(tiles),
        divisors_(tiles.plan),
        source_(source.data<S>()),
        out_(out.data<S>()),
        positions_(positions.data_or_null<Position>()),
        planes_(out.numel() /
                (tiles.axes[0].output * tiles.axes[1].output * tiles.axes[2].output)) {}

  void run() const {
    const std::int64_t size = tiles_.at(0, planes_).size();
    parallel_for(tiles_.count(planes_), ceil_div(grain, size),
                 [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                   Buffer buffer(size);
                   for (std::int64_t i = begin; i < end; ++i) run(tiles_.at(i, planes_), buffer);
                 });
  }

 private:
  using Buffer = AxisReducer<T, fold>;
  using Position = hwy::MakeSigned<T>;
  using Pitches = std::array<std::int64_t, max_window_axes>;  ///< of a plane, a slice and a row

  static constexpr std::int64_t lanes = Pack<T>::lanes;
  static constexpr T padding = fold == Fold::sum ? 0 : -std::numeric_limits<T>::infinity();

  /// The innermost axis goes first, so that the first of equal maxima wins in row-major order.
  void run(const Tile& tile, Buffer& buffer) const {
    buffer.prefetcher = prefetcher_for(tile);
    if (tile.reads_one_piece && !tiles_.is_backward) {
      copy_piece_in(tile, buffer);
    } else {
      copy_in(tile, buffer);
    }
    std::int64_t size = tile.size();
    std::int64_t pitch = 1;
    Pitches pitches;
    for (int a = max_window_axes - 1; a >= 0; --a) {
      const WindowAxis& axis = tiles_.axes[a];
      buffer.reduce(axis, size, pitch);
      size /= axis.stride;
      pitch *= tile.axes[a].extent / axis.stride;
      pitches[a] = pitch;
    }
    if (!copied_piece_out(tile, buffer)) copy_out(tile, buffer, pitches);
  }

  /// A tile without wide gaps prefetches its destination, and the source of the next tile.
  [[nodiscard]] Prefetcher prefetcher_for(const Tile& tile) const {
    const std::int64_t read = tile.read.size();
    if (read <= 0 || std::max(read, tile.written.size()) > tile.size()) return {};
    const std::int64_t left = planes_ * source_plane() - tile.read.end;
    return {stream_of(source_ + tile.read.end, std::min(read, left)),
            stream_of(out_ + tile.written.begin, tile.written.size())};
  }

  [[nodiscard]] std::int64_t source_plane() const {
    return tiles_.extents[0] * tiles_.extents[1] * tiles_.extents[2];
  }

  void copy_piece_in(const Tile& tile, Buffer& buffer) const {
    Mask<T> nan = isnan(Pack<T>());
    constexpr std::int64_t run = 128;
    for (std::int64_t i = 0, size = tile.size(); i < size; i += run) {
      buffer.prefetcher.step();
      copy_row(source_ + tile.read.begin + i, std::min(run, size - i), buffer.values() + i, nan);
    }
    buffer.may_hold_nan = any(nan);
    if constexpr (fold == Fold::max_with_indices) {
      const std::int64_t first = tile.read.begin % source_plane();
      const std::int64_t count = tile.size() / tile.planes.size();
      for (std::int64_t i = 0; i < tile.size(); i += count) {
        fill_indices(first, count, buffer.index_of(buffer.values() + i));
      }
    }
  }

  /// False where the results must go by rows: to be subsampled, divided or have their indices
  /// fixed.
  [[nodiscard]] bool copied_piece_out(const Tile& tile, const Buffer& buffer) const {
    if (!tile.writes_one_piece || fold == Fold::sum) return false;
    T* const from = buffer.values();
    if constexpr (fold == Fold::max_with_indices) {
      return !copy_with_indices(from, buffer.index_of(from), tile.written.size(),
                                tile.written.begin);
    } else {
      write_row(from, tile.written.size(), out_ + tile.written.begin);
      return true;
    }
  }

  /// Rows are written in order, so each may run over its end.
  void copy_in(const Tile& tile, Buffer& buffer) const {
    const auto [deep, high, wide] = tile.axes;
    const std::int64_t height = tiles_.extents[1];
    const std::int64_t width = tiles_.extents[2];
    const std::int64_t pitch = wide.extent;
    const std::int64_t slice = pitch * high.extent;
    const std::int64_t count = wide.source.size();
    const std::int64_t row_step = tiles_.spacing[1] * pitch;
    const bool is_backward = fold == Fold::sum && tiles_.is_backward;
    T* written = buffer.values();
    Mask<T> nan = isnan(Pack<T>());
    const auto pad_up_to = [&](const T* end) HWY_ATTR {
      for (; written < end; written += lanes) store(Pack<T>(padding), written);
    };
    for (std::int64_t p = 0; p < tile.planes.size() && count > 0; ++p) {
      const S* plane = source_ + (tile.planes.begin + p) * source_plane();
      for (std::int64_t d = deep.source.begin; d < deep.source.end; ++d) {
        const std::int64_t z = deep.offset + (d - deep.source.begin) * tiles_.spacing[0];
        T* to = buffer.values() + (p * deep.extent + z) * slice + high.offset * pitch + wide.offset;
        for (std::int64_t h = high.source.begin; h < high.source.end; ++h, to += row_step) {
          const std::int64_t at = (d * height + h) * width + wide.source.begin;
          buffer.prefetcher.step();
          pad_up_to(to);
          written = is_backward ? dilate_row(plane + at, count, divisors_.of_row(d, h),
                                             wide.source.begin, to)
                                : copy_row(plane + at, count, to, nan);
          if constexpr (fold == Fold::max_with_indices)
            fill_indices(at, count, buffer.index_of(to));
        }
      }
    }
    pad_up_to(buffer.values() + tile.size());
    buffer.may_hold_nan = any(nan);
  }

  /// Returns the end of what it wrote, and notes in `nan` whether it met one.
  HWY_INLINE static T* copy_row(const S* from, std::int64_t count, T* to, Mask<T>& nan) {
    each_vector<T>(count, [&](std::int64_t i, std::int64_t n) HWY_ATTR {
      const Pack<T> value = load(from + i, n);
      if constexpr (fold != Fold::sum) nan = nan || isnan(value);
      store(value, to + i);
    });
    return to + count;
  }

  /// The same for the gradients of a row of windows from `first` on, divided and dilated.
  HWY_INLINE T* dilate_row(const S* from, std::int64_t count, T divisor, std::int64_t first,
                           T* to) const {
    const std::int64_t spacing = tiles_.spacing[2];
    const std::int64_t length = (count - 1) * spacing + 1;
    const T* factors = divisors_.along_row() + first;
    if (spacing > 2) {
      std::fill_n(to, length, 0);
      for (std::int64_t i = 0; i < count; ++i) to[i * spacing] = from[i] / (factors[i] * divisor);
    } else {
      each_vector<T>(count, [&](std::int64_t i, std::int64_t n) HWY_ATTR {
        const Pack<T> share = load(from + i, n) / (load(factors + i, n) * divisor);
        if (spacing == 1) return store(share, to + i);
        store_spaced(share, to + 2 * i);
      });
    }
    return to + length;
  }

  HWY_INLINE static void fill_indices(std::int64_t first, std::int64_t count, T* to) {
    const typename Pack<T>::BitsTag tag;
    using Bits = hwy::MakeUnsigned<T>;
    auto numbers = hn::Add(hn::Iota(tag, 0), hn::Set(tag, static_cast<Bits>(first)));
    for (std::int64_t i = 0; i < count; i += lanes) {
      store(from_bits<T>(numbers), to + i);
      numbers = hn::Add(numbers, hn::Set(tag, lanes));
    }
  }

  void copy_out(const Tile& tile, const Buffer& buffer, const Pitches& pitches) const {
    const IndexRange deep = tile.axes[0].windows;
    const IndexRange high = tile.axes[1].windows;
    const IndexRange wide = tile.axes[2].windows;
    const std::int64_t width = tiles_.axes[2].output;
    const bool divides = fold == Fold::sum && !tiles_.is_backward;
    for (std::int64_t p = 0; p < tile.planes.size(); ++p) {
      for (std::int64_t d = deep.begin; d < deep.end; ++d) {
        T* from = buffer.values() + p * pitches[0] + (d - deep.begin) * pitches[1];
        const std::int64_t slice = (tile.planes.begin + p) * tiles_.axes[0].output + d;
        std::int64_t at = (slice * tiles_.axes[1].output + high.begin) * width + wide.begin;
        for (std::int64_t h = high.begin; h < high.end; ++h, from += pitches[2], at += width) {
          if constexpr (fold == Fold::max_with_indices) {
            if (copy_with_indices(from, buffer.index_of(from), wide.size(), at))
              fix_indices(d, h, wide, at);
          } else if (divides) {
            divide_row(from, wide, divisors_.of_row(d, h), out_ + at);
          } else {
            write_row(from, wide.size(), out_ + at);
          }
        }
      }
    }
  }

  HWY_INLINE static void write_row(const T* from, std::int64_t count, S* to) {
    each_vector<T>(
        count, [&](std::int64_t i, std::int64_t n) HWY_ATTR { store(load(from + i), to + i, n); });
  }

  HWY_INLINE void divide_row(const T* from, IndexRange windows, T divisor, S* to) const {
    const T* factors = divisors_.along_row() + windows.begin;
    each_vector<T>(windows.size(), [&](std::int64_t i, std::int64_t n) HWY_ATTR {
      store(load(from + i) / (load(factors + i, n) * divisor), to + i, n);
    });
  }

  /// Writes maxima and their positions. Returns whether the padding may have won one.
  HWY_INLINE bool copy_with_indices(const T* from, const T* indices, std::int64_t count,
                                    std::int64_t at) const {
    S* const values = out_ + at;
    Position* const positions = positions_ + at;
    Mask<T> lowest = Pack<T>() == padding;
    each_vector<T>(count, [&](std::int64_t i, std::int64_t n) HWY_ATTR {
      const Pack<T> value = load(from + i, n);
      lowest = lowest || value == padding;
      store(value, values + i, n);
      std::memcpy(positions + i, indices + i, n * sizeof(T));
    });
    return any(lowest);
  }

  /// A window of nothing but -inf belongs to its first element, and not to the padding.
  HWY_NOINLINE void fix_indices(std::int64_t d, std::int64_t h, IndexRange windows,
                                std::int64_t at) const {
    const Pooling& plan = tiles_.plan;
    const auto& [depth, height, width] = plan.axes;
    const std::int64_t row = plan.taps(depth, d).first * height.input + plan.taps(height, h).first;
    for (std::int64_t w = windows.begin; w < windows.end; ++w, ++at) {
      if (out_[at] != padding) continue;
      positions_[at] = static_cast<Position>(row * width.input + plan.taps(width, w).first);
    }
  }

  const Tiles& tiles_;
  Divisors<T> divisors_;
  const S* source_;
  S* out_;
  Position* positions_;
  std::int64_t planes_;
};

template <class S>
void pool_of(const Tiles& tiles, const Tensor& source, const Tensor& out, const Tensor& positions) {
  if (tiles.plan.kind != Pooling::Kind::max) {
    Kernel<S, Fold::sum>(tiles, source, out, positions).run();
  } else if (positions.defined()) {
    Kernel<S, Fold::max_with_indices>(tiles, source, out, positions).run();
  } else {
    Kernel<S, Fold::max>(tiles, source, out, positions).run();
  }
}

void pool_kernel(const Tiles& tiles, const Tensor& source, const Tensor& out,
                 const Tensor& positions) {
  dispatch_floating("pool", out.dtype(),
                    [&]<class S>() { pool_of<S>(tiles, source, out, positions); });
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void pool_tiles(const Tiles& tiles, const Tensor& source, const Tensor& out,
                const Tensor& positions) {
  EMBER_FOR_TARGET(pool_kernel)(tiles, source, out, positions);
}

}  // namespace ember::detail::cpu
#endif
