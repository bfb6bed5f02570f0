// Prefix sums. Floats are added in float64. Where lines are too few for the threads, they are cut
// into chunks: a first pass finds each chunk's total, and a second starts from the totals before.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// The fewest elements per task.
constexpr std::int64_t scan_grain = 65536;
constexpr std::int64_t enough_scan_tasks = 16;
/// The most neighbouring lines that are summed together.
constexpr std::int64_t widest_band = 1024;

template <class T>
class Scanner {
 public:
  Scanner(const Tensor& input, bool reversed, const Tensor& out)
      : length_(input.size(1)),
        inner_(input.size(2)),
        step_(reversed ? -inner_ : inner_),
        input_(input.data<T>() + (reversed ? (length_ - 1) * inner_ : 0)),
        out_(out.data<T>() + (reversed ? (length_ - 1) * inner_ : 0)),
        width_(std::min(inner_, widest_band)),
        bands_(input.size(0) * ceil_div(inner_, width_)),
        chunk_(bands_ < enough_scan_tasks ? std::min(length_, scan_grain / width_) : length_),
        chunks_(ceil_div(length_, chunk_)) {}

  void run() const {
    const Scratch<Sum> bases((chunks_ > 1 ? bands_ * chunks_ : 1) * width_);
    if (chunks_ > 1) {
      find_bases(bases.data());
    } else {
      std::fill_n(bases.data(), width_, Sum{0});
    }
    for_each_task([&](std::int64_t task) {
      Sum totals[widest_band];
      scan<true>(task, bases.data() + (chunks_ > 1 ? task * width_ : 0), totals);
    });
  }

 private:
  using Sum = std::conditional_t<std::floating_point<T>, double, std::uint64_t>;

  /// A task is one chunk of one band.
  template <class Body>
  void for_each_task(Body body) const {
    parallel_for(bands_ * chunks_, ceil_div(scan_grain, chunk_ * width_),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t task = begin; task < end; ++task) body(task);
                 });
  }

  /// Both passes add alike, so each chunk starts at exactly the sum with which the last one ends.
  void find_bases(Sum* bases) const {
    std::fill_n(bases, bands_ * chunks_ * width_, Sum{0});
    for_each_task([&](std::int64_t task) {
      if ((task + 1) % chunks_ != 0) scan<false>(task, nullptr, bases + (task + 1) * width_);
    });
    for (std::int64_t task = 0; task < bands_ * chunks_; ++task) {
      if (task % chunks_ == 0) continue;
      for (std::int64_t i = task * width_; i < (task + 1) * width_; ++i)
        bases[i] += bases[i - width_];
    }
  }

  template <bool writes>
  void scan(std::int64_t task, const Sum* bases, Sum* totals) const {
    const std::int64_t band = chunks_ > 1 ? task / chunks_ : task;
    const std::int64_t first_row = (task - band * chunks_) * chunk_;
    const std::int64_t rows = std::min(chunk_, length_ - first_row);
    const std::int64_t outer = inner_ > width_ ? band / ceil_div(inner_, width_) : band;
    const std::int64_t column = (band - outer * ceil_div(inner_, width_)) * width_;
    const std::int64_t start = outer * length_ * inner_ + first_row * step_ + column;
    if (inner_ == 1) {
      *totals = along<writes>(input_ + start, rows, writes ? *bases : 0, out_ + start);
    } else {
      across<writes>(input_ + start, rows, std::min(width_, inner_ - column), bases, totals,
                     out_ + start);
    }
  }

  /// Sums within a block do not wait for the blocks before, so the additions overlap.
  template <bool writes>
  Sum along(const T* x, std::int64_t count, Sum base, T* out) const {
    constexpr std::int64_t block = 8;
    const std::int64_t step = step_;
    Sum total = 0;
    const auto add_block = [&](std::int64_t first, std::int64_t size) {
      Sum within = 0;
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < size; ++i) {
        within += static_cast<Sum>(x[(first + i) * step]);
        if (writes) out[(first + i) * step] = static_cast<T>(base + (total + within));
      }
      total += within;
    };
    std::int64_t done = 0;
    for (; done + block <= count; done += block) add_block(done, block);
    add_block(done, count - done);
    return total;
  }

  template <bool writes>
  void across(const T* __restrict x, std::int64_t rows, std::int64_t width,
              const Sum* __restrict bases, Sum* __restrict totals, T* __restrict out) const {
    const std::int64_t step = step_;
    std::fill_n(totals, width, Sum{0});
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < width; ++i) {
        totals[i] += static_cast<Sum>(x[row * step + i]);
        if (writes) out[row * step + i] = static_cast<T>(bases[i] + totals[i]);
      }
    }
  }

  std::int64_t length_;
  std::int64_t inner_;
  std::int64_t step_;  ///< from one element of a line to the next
  const T* input_;
  T* out_;
  std::int64_t width_;  ///< the lines in a band
  std::int64_t bands_;
  std::int64_t chunk_;  ///< the length of one
  std::int64_t chunks_;
};

}  // namespace

void CpuBackend::cumsum(const Tensor& input, bool reversed, const Tensor& out) {
  if (out.numel() == 0) return;
  switch (out.dtype()) {
    case DType::float32: return Scanner<float>(input, reversed, out).run();
    case DType::float64: return Scanner<double>(input, reversed, out).run();
    default: return Scanner<std::int64_t>(input, reversed, out).run();
  }
}

}  // namespace ember::detail::cpu
