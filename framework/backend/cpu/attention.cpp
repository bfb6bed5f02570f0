// Attention, for a block of queries and a tile of keys at a time, so that the scores stay in the
// first-level cache. A tile has a row for each key and a lane for each query. That way softmax
// never crosses lanes, and the products read the keys where they are.

#include "framework/backend/attention.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/gemm.hpp"
#include "framework/backend/random_formulas.hpp"
#include "framework/core/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t block_size = 32;   ///< queries
constexpr std::int64_t tile_size = 4096;  ///< scores

/// A tensor's matrix for one item of the batch; null if it is undefined.
template <class T>
Matrix<T> matrix_of(const Tensor& tensor, std::int64_t item) {
  if (!tensor.defined() || tensor.numel() == 0) return {};
  T* data = tensor.data<T>();
  for (int dim = tensor.dim() - 3; dim >= 0 && item > 0; --dim) {
    data += item % tensor.size(dim) * tensor.stride(dim);
    item /= tensor.size(dim);
  }
  return {data, tensor.stride(-2), tensor.stride(-1)};
}

template <class T>
HWY_INLINE void scale_row(const T* from, T factor, T* to, std::int64_t length) {
  Along<T>{length}.each([&](Spot at) EMBER_INLINED { at.put(at(from) * factor, to); });
}

struct Extents {
  explicit Extents(const Attention& plan)
      : queries(plan.query.size(-2)),
        keys(plan.key.size(-2)),
        width(plan.key.size(-1)),
        out_width(plan.value.size(-1)),
        items(plan.out.numel() / (queries * out_width)),
        blocks(ceil_div(queries, block_size)) {}

  /// How many tasks of this many blocks are worth a thread's while.
  [[nodiscard]] std::int64_t grain(std::int64_t blocks_each) const {
    return ceil_div(least_shared_cost / 2, blocks_each * product_cost(std::min(queries, block_size),
                                                                      width + out_width, keys));
  }

  std::int64_t queries;
  std::int64_t keys;
  std::int64_t width;
  std::int64_t out_width;
  std::int64_t items;
  std::int64_t blocks;  ///< of each item
};

/// Where the gradients of an item's keys and values add up.
template <class T>
struct Sums {
  Matrix<T> key;
  Matrix<T> value;
};

/// One thread's work, on one block after another.
template <class T>
class Worker : Extents {
 public:
  explicit Worker(const Attention& plan)
      : Extents(plan),
        plan_(plan),
        stride_(queries == 1 ? 1 : ceil_div(std::min(queries, block_size), lanes) * lanes),
        tile_keys_(std::min(keys, tile_size / stride_)),
        room_(3 * tile_keys_ * stride_ + block_size * width),
        scores_(room_.data()),
        slopes_(scores_ + tile_keys_ * stride_),
        kept_(slopes_ + tile_keys_ * stride_),
        scaled_(kept_ + tile_keys_ * stride_) {
    // Spare lanes are computed with, though never used.
    if (queries % stride_ != 0) std::fill(scores_, scaled_, 0);
  }

  /// The softmax runs along: each tile raises the queries' top scores, and fades what came before.
  void forward(std::int64_t item, std::int64_t block) {
    start(item, block);
    const Matrix<T> out = matrix_of<T>(plan_.out, item).from(first_, 0);
    alignas(64) T fades[block_size];
    std::fill_n(tops_, block_size, lowest<T>);
    std::fill_n(totals_, block_size, 0);
    for (std::int64_t key = 0; key < visible_; key += tile_keys_) {
      const std::int64_t rows = score(key);
      for_lines(rows, [&](const auto& line, std::int64_t query) EMBER_INLINED {
        T* const x = scores_ + query;
        const Pack<T> old = load(tops_ + query);
        const Pack<T> top =
            Top::join(old, line.fold(Top(), [&](Spot at) EMBER_INLINED { return at(x); }));
        const Pack<T> by = shift(top);
        const Pack<T> total = line.fold(Plus(), [&](Spot at) EMBER_INLINED {
          const Pack<T> power = exp(at(x) - by);
          at.put(power, x);
          return power;
        });
        const Pack<T> fade = exp(old - by);
        store(fade, fades + query);
        store(top, tops_ + query);
        store(load(totals_ + query) * fade + total, totals_ + query);
      });
      if (drops()) drop(rows);
      for (std::int64_t i = 0; key > 0 && i < count_; ++i)
        scale_row(&out(i, 0), fades[i], &out(i, 0), out_width);
      gemm<T>({count_, out_width, rows, tile(scores_).transposed(), value_.from(key, 0), out,
               key > 0 ? out.as_input() : Matrix<const T>()});
    }
    // The top and the total are kept apart: a huge mask would round the total out of their sum.
    const Matrix<T> memo = matrix_of<T>(plan_.memo, item).from(0, first_);
    for (std::int64_t i = 0; i < count_; ++i) {
      memo(0, i) = std::isinf(tops_[i]) ? 0 : tops_[i];
      memo(1, i) = totals_[i] == 0 ? 0 : 1 / totals_[i];
      scale_row(&out(i, 0), memo(1, i), &out(i, 0), out_width);
    }
  }

  void backward(std::int64_t item, std::int64_t block, const AttentionGradients& gradients,
                const Sums<T>& sums) {
    start(item, block);
    const auto memo = matrix_of<const T>(plan_.memo, item).from(0, first_);
    const auto out = matrix_of<const T>(plan_.out, item).from(first_, 0);
    const auto upstream = matrix_of<const T>(gradients.upstream, item).from(first_, 0);
    const Matrix<T> of_query = matrix_of<T>(gradients.query, item).from(first_, 0);
    const Matrix<T> of_mask = matrix_of<T>(gradients.mask, item).from(first_, 0);
    alignas(64) T portions[block_size];
    alignas(64) T means[block_size];  // of the weights' gradients, by weight
    for (std::int64_t i = 0; i < count_; ++i) {
      tops_[i] = memo(0, i);
      portions[i] = memo(1, i);
      const auto product = [&](Spot at)
                               EMBER_INLINED { return at(&upstream(i, 0)) * at(&out(i, 0)); };
      means[i] = hn::GetLane(Along<T>{out_width}.fold(Plus(), product).raw);
    }
    // A lone query needs its numbers in every lane.
    for (T* const numbers : {tops_, portions, means})
      std::fill(numbers + count_, numbers + block_size, numbers[0]);
    const bool dropping = drops();
    for (std::int64_t key = 0; key < visible_; key += tile_keys_) {
      const std::int64_t rows = score(key);
      gemm<T>({rows,
               count_,
               out_width,
               value_.from(key, 0),
               upstream.transposed(),
               {slopes_, stride_}});
      for_lines(rows, [&](const auto& line, std::int64_t query) EMBER_INLINED {
        T* const x = scores_ + query;
        T* const g = slopes_ + query;
        const T* const gains = kept_ + query;
        const Pack<T> top = load(tops_ + query);
        const Pack<T> portion = load(portions + query);
        const Pack<T> mean = load(means + query);
        line.each([&](Spot at) EMBER_INLINED {
          const Pack<T> weight = exp(at(x) - top) * portion;
          const Pack<T> gain = dropping ? at(gains) : Pack<T>(1);
          at.put(weight * (at(g) * gain - mean), g);
          at.put(weight * gain, x);
        });
      });
      const Matrix<T> of_key = sums.key.from(key, 0);
      const Matrix<T> of_value = sums.value.from(key, 0);
      gemm<T>({rows, out_width, count_, tile(scores_), upstream, of_value, of_value.as_input()});
      gemm<T>({rows, width, count_, tile(slopes_), {scaled_, width}, of_key, of_key.as_input()});
      gemm<T>({count_, width, rows, tile(slopes_).transposed(), key_.from(key, 0), of_query,
               key > 0 ? of_query.as_input() : Matrix<const T>()});
      for (std::int64_t i = 0; of_mask.data != nullptr && i < count_; ++i) {
        for (std::int64_t j = 0; j < rows; ++j) of_mask(i, key + j) = tile(slopes_)(j, i);
      }
    }
    for (std::int64_t i = 0; i < count_; ++i) {
      T* const row = of_query.from(i, 0).data;
      scale_row(row, scale(), row, width);
    }
  }

 private:
  static constexpr std::int64_t lanes = Pack<T>::lanes;

  [[nodiscard]] T scale() const { return static_cast<T>(plan_.settings.scale); }
  [[nodiscard]] bool drops() const { return plan_.settings.dropout.p > 0; }
  [[nodiscard]] Matrix<const T> tile(const T* numbers) const { return {numbers, stride_}; }

  void start(std::int64_t item, std::int64_t block) {
    item_ = item;
    first_ = block * block_size;
    count_ = std::min(block_size, queries - first_);
    visible_ = std::min(keys, first_ + count_ + plan_.settings.causal_offset.value_or(keys));
    key_ = matrix_of<const T>(plan_.key, item);
    value_ = matrix_of<const T>(plan_.value, item);
    mask_ = matrix_of<const T>(plan_.mask, item).from(first_, 0).transposed();
    const auto query = matrix_of<const T>(plan_.query, item);
    for (std::int64_t i = 0; i < count_; ++i)
      scale_row(query.from(first_ + i, 0).data, scale(), scaled_ + i * width, width);
  }

  /// Fills the tile that starts at `key` with its masked scores, and draws its dropout. Returns how
  /// many rows it has.
  std::int64_t score(std::int64_t key) {
    const std::int64_t rows = std::min(tile_keys_, visible_ - key);
    gemm<T>({rows,
             count_,
             width,
             key_.from(key, 0),
             {scaled_, 1, width},
             {scores_, stride_},
             mask_.from(key, 0)});
    const std::int64_t seen_by_all = first_ + plan_.settings.causal_offset.value_or(keys) - key;
    for (std::int64_t j = std::max<std::int64_t>(seen_by_all + 1, 0); j < rows; ++j) {
      Along<T>{stride_}.each([&](Spot at) EMBER_INLINED {
        T* const row = scores_ + j * stride_;
        at.put(select(Along<T>::indices(at) < j - seen_by_all, lowest<T>, at(row)), row);
      });
    }
    if (drops()) draw(key, rows);
    return rows;
  }

  void draw(std::int64_t key, std::int64_t rows) {
    const AttentionDropout dropout = plan_.settings.dropout;
    const T gains[] = {0, static_cast<T>(dropout.gain())};
    for (std::int64_t i = 0; i < count_; ++i) {
      auto place = static_cast<std::uint64_t>((item_ * queries + first_ + i) * keys + key);
      RandomBlock<float> units{};
      for (std::int64_t j = 0; j < rows; ++j, ++place) {
        if (j == 0 || place % 4 == 0) units = unit_block<float>(dropout.state, place / 4);
        kept_[j * stride_ + i] = gains[units[place % 4] >= static_cast<float>(dropout.p) ? 1 : 0];
      }
    }
  }

  void drop(std::int64_t rows) {
    Along<T>{rows * stride_}.each([&](Spot at)
                                      EMBER_INLINED { at.put(at(scores_) * at(kept_), scores_); });
  }

  /// Calls `body(line, query)` for each vector of queries. A lone query, as in decoding, has its
  /// keys spread over the lanes instead.
  template <class Body>
  HWY_INLINE void for_lines(std::int64_t rows, Body body) const {
    if (stride_ == 1) return body(Along<T>{rows}, 0);
    for (std::int64_t query = 0; query < count_; query += lanes)
      body(Across<T>{rows, stride_, lanes}, query);
  }

  const Attention& plan_;
  std::int64_t stride_;  ///< from one row of a tile to the next
  std::int64_t tile_keys_;
  Scratch<T> room_;
  T* scores_;
  T* slopes_;  ///< the gradients of the weights, and then of the scores
  T* kept_;    ///< dropout's factors
  T* scaled_;  ///< the block's queries times the scale

  // Of the block in hand.
  std::int64_t item_ = 0;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  std::int64_t visible_ = 0;  ///< how many keys its last query sees
  Matrix<const T> key_;
  Matrix<const T> value_;
  Matrix<const T> mask_;
  T tops_[block_size] = {};
  T totals_[block_size] = {};
};

template <class T>
void forward(const Attention& plan) {
  const Extents size(plan);
  parallel_for(size.items * size.blocks, std::max(size.grain(1), size.items * size.blocks / 64),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 Worker<T> worker(plan);
                 for (std::int64_t task = begin; task < end; ++task)
                   worker.forward(task / size.blocks, task % size.blocks);
               });
}

/// All of an item's blocks add to its keys' gradients, so they are one task. Where items are few,
/// the blocks are dealt into hands, and each hand but the first has sums of its own.
template <class T>
void backward(const Attention& plan, const AttentionGradients& gradients) {
  const Extents size(plan);
  const std::int64_t hands = std::min(ceil_div(16, size.items), ceil_div(size.blocks, 4));
  const std::int64_t both = size.width + size.out_width;
  const Scratch<T> spare((hands - 1) * size.items * size.keys * both);
  const auto sums_of = [&](std::int64_t item, std::int64_t hand) -> Sums<T> {
    if (hand == 0) return {matrix_of<T>(gradients.key, item), matrix_of<T>(gradients.value, item)};
    T* const own = &spare[((hand - 1) * size.items + item) * size.keys * both];
    return {{own, both}, {own + size.width, both}};
  };
  parallel_for(size.items * hands, size.grain(2 * size.blocks / hands),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 Worker<T> worker(plan);
                 for (std::int64_t task = begin; task < end; ++task) {
                   const Sums<T> sums = sums_of(task / hands, task % hands);
                   for (std::int64_t key = 0; key < size.keys; ++key) {
                     std::fill_n(sums.key.from(key, 0).data, size.width, 0);
                     std::fill_n(&sums.value(key, 0), size.out_width, 0);
                   }
                   for (std::int64_t block = task % hands; block < size.blocks; block += hands)
                     worker.backward(task / hands, block, gradients, sums);
                 }
               });
  if (hands == 1) return;
  parallel_for(size.items * size.keys, 256, [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int64_t key = row % size.keys;
      const Sums<T> total = sums_of(row / size.keys, 0);
      for (std::int64_t hand = 1; hand < hands; ++hand) {
        const Sums<T> more = sums_of(row / size.keys, hand);
        for (std::int64_t i = 0; i < size.width; ++i) total.key(key, i) += more.key(key, i);
        for (std::int64_t i = 0; i < size.out_width; ++i) total.value(key, i) += more.value(key, i);
      }
    }
  });
}

void forward_kernel(const Attention& plan) {
  (plan.out.dtype() == DType::float32 ? forward<float> : forward<double>)(plan);
}

void backward_kernel(const Attention& plan, const AttentionGradients& gradients) {
  (plan.out.dtype() == DType::float32 ? backward<float> : backward<double>)(plan, gradients);
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

void CpuBackend::attend(const Attention& plan) { EMBER_FOR_TARGET(forward_kernel)(plan); }

void CpuBackend::attend_backward(const Attention& plan, const AttentionGradients& gradients) {
  EMBER_FOR_TARGET(backward_kernel)(plan, gradients);
}

}  // namespace ember::detail::cpu
#endif
