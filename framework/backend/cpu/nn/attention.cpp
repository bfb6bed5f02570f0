// Flash attention: a block of queries and a tile of keys at a time, so that the scores stay in L1.
// A tile has a row for each key and a lane for each query. That way softmax never crosses lanes,
// and the products read the keys where they are.
//
// Scores and sums have the wide type `T`, and the factors of the products the type `F`. That is
// bfloat16 where the processor multiplies it; elsewhere 16-bit floats are widened a tile at a time.
//
// A hidden key has the weight 0, and 0 times NaN is NaN. So work whose result is not finite is done
// again with care, which leaves hidden terms out.

#include "framework/backend/plans/attention.hpp"

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/gemm/bfloat16_unit.hpp"
#include "framework/backend/cpu/nn/attention_operands.hpp"
#include "framework/backend/cpu/nn/long_sums.hpp"
#include "framework/backend/formulas/random.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/nn/attention.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/reduce/lines-inl.hpp"
#include "framework/backend/cpu/vector/bfloat16-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t block_size = 32;   ///< queries
constexpr std::int64_t tile_size = 4096;  ///< scores
constexpr std::int64_t max_widened_keys = 128;
constexpr std::int64_t spill_every = 2048;  ///< terms of a long sum

template <class T>
HWY_INLINE void scale_row(const T* from, T factor, T* to, std::int64_t length) {
  RowWalk<T>{length}.each([&](Cursor at) EMBER_INLINED { at.put(at(from) * factor, to); });
}

struct Extents {
  explicit Extents(const Attention& plan)
      : queries(plan.query.size(-2)),
        keys(plan.key.size(-2)),
        width(plan.key.size(-1)),
        out_width(plan.value.size(-1)),
        items(plan.out.numel() / (queries * out_width)),
        blocks(ceil_div(queries, block_size)) {}

  /// The grain, in tasks of this many blocks each.
  [[nodiscard]] std::int64_t grain(std::int64_t blocks_each) const {
    return ceil_div(min_parallel_cost / 2, blocks_each * product_cost(std::min(queries, block_size),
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

/// `gemm`, but a row of `b` that is not finite is left out wherever `is_hidden(row of a, row of
/// b)`. The other hidden elements of `a` are 0.
template <class F, class T>
void multiply_visible(Product<F, T> product,
                      FunctionRef<bool(std::int64_t, std::int64_t)> is_hidden) {
  const auto [m, n, k, a, b, c, addend] = product;
  const Scratch<F> finite(k * n);
  std::vector<std::int64_t> apart;
  for (std::int64_t p = 0; p < k; ++p) {
    const F* const row = b.from(p, 0).data;
    const bool is_finite = std::all_of(row, row + n, [](T x) { return std::isfinite(x); });
    for (std::int64_t j = 0; j < n; ++j) finite[p * n + j] = is_finite ? row[j] : F{};
    if (!is_finite) apart.push_back(p);
  }
  product.b = {finite.data(), n};
  gemm(product);
  for (const std::int64_t p : apart) {
    for (std::int64_t i = 0; i < m; ++i) {
      if (is_hidden(i, p)) continue;
      for (std::int64_t j = 0; j < n; ++j) c(i, j) += T(a(i, p)) * T(b(p, j));
    }
  }
}

/// One thread's work, on one block after another.
template <class T, class F>
class Worker : Extents {
 public:
  explicit Worker(const Attention& plan)
      : Extents(plan),
        plan_(plan),
        is_narrow_(plan.out.dtype() != dtype_of<T>),
        widens_(plan.out.dtype() != dtype_of<F>),
        stride_(queries == 1 ? 1 : ceil_div(std::min(queries, block_size), lanes) * lanes),
        tile_keys_(std::min(keys, widens_ ? max_widened_keys : tile_size / stride_)),
        scratch_(3 * tile_keys_ * stride_ + block_size * width),
        scores_(scratch_.data()),
        grad_scores_(scores_ + tile_keys_ * stride_),
        dropout_scales_(grad_scores_ + tile_keys_ * stride_),
        scaled_(dropout_scales_ + tile_keys_ * stride_),
        results_room_(is_narrow_ ? block_size * std::max(width, out_width) : 0),
        upstream_room_(is_narrow_ ? block_size * out_width : 0),
        keys_room_(widens_ ? tile_keys_ * std::max(width, out_width) : 0),
        rounded_(rounds ? tile_keys_ * stride_ : 0) {
    // Spare lanes are computed with, though never used.
    if (queries % stride_ != 0) std::fill(scores_, scaled_, 0);
  }

  /// Online softmax: each tile raises the queries' running maxima, and rescales what came before.
  /// Returns false if it must be done again with care.
  bool forward(std::int64_t item, std::int64_t block, bool careful) {
    start(item, block, careful);
    const ItemRows results(plan_.out, item);
    const Matrix<T> out = results.target(first_, results_room_.data());
    alignas(64) T rescales[block_size];
    std::fill_n(maxima_, block_size, lowest<T>);
    std::fill_n(totals_, block_size, 0);
    LongSums<T> long_out(out, count_, out_width);
    LongSums<T> long_totals({totals_, 1}, count_, 1);
    T spilled_maxima[block_size];
    std::fill_n(spilled_maxima, block_size, lowest<T>);
    const auto since_spill = [&](std::int64_t i) {
      return std::isinf(maxima_[i]) ? 1 : std::exp(double{spilled_maxima[i]} - maxima_[i]);
    };
    for (std::int64_t key = 0; key < visible_; key += tile_keys_) {
      if (spills_before(key)) {
        long_out.spill(since_spill);
        long_totals.spill(since_spill);
        std::copy_n(maxima_, block_size, spilled_maxima);
      }
      if (key == 0) prefetch_next(plan_.query, plan_.key);
      const std::int64_t rows = score(key);
      if (key == 0) prefetch_next(plan_.out, plan_.value);
      for_lines(rows, [&](const auto& line, std::int64_t query) EMBER_INLINED {
        T* const x = scores_ + query;
        const Pack<T> old = load(maxima_ + query);
        const Pack<T> max = FastMaxOp::combine(
            old, line.fold(FastMaxOp(), [&](Cursor at) EMBER_INLINED { return at(x); }));
        const Pack<T> by = shift(max);
        const Pack<T> total = line.fold(SumOp(), [&](Cursor at) EMBER_INLINED {
          const Pack<T> exp_x = exp(at(x) - by);
          at.put(exp_x, x);
          return exp_x;
        });
        const Pack<T> rescale = exp(old - by);
        store(rescale, rescales + query);
        store(max, maxima_ + query);
        store(load(totals_ + query) * rescale + total, totals_ + query);
      });
      if (drops()) drop(rows);
      for (std::int64_t i = 0; key > 0 && i < count_; ++i)
        scale_row(&out(i, 0), rescales[i], &out(i, 0), out_width);
      sum_over_keys({count_, out_width, rows, factors(scores_, rows).transposed(),
                     read(value_, key, rows), out, key > 0 ? out.as_input() : Matrix<const T>()});
    }
    long_out.finish(since_spill);
    long_totals.finish(since_spill);
    // The maximum and the sum are saved apart: in a logsumexp, a huge mask would round the sum
    // away.
    const Matrix<T> saved_stats = matrix_of<T>(plan_.saved_stats, item).from(0, first_);
    for (std::int64_t i = 0; i < count_; ++i) {
      saved_stats(0, i) = std::isinf(maxima_[i]) ? 0 : maxima_[i];
      saved_stats(1, i) = totals_[i] == 0 ? 0 : 1 / totals_[i];
      scale_row(&out(i, 0), saved_stats(1, i), &out(i, 0), out_width);
    }
    results.write(first_, count_, out);
    return is_sound(out, out_width);
  }

  /// Overwrites `sums` with the share of every `splits`th block. Returns as `forward` does.
  bool backward_of_split(std::int64_t item, std::int64_t split, std::int64_t splits, bool careful,
                         const AttentionGradients& gradients, const Sums<T>& sums) {
    for (std::int64_t key = 0; key < keys; ++key) {
      std::fill_n(sums.key.from(key, 0).data, width, 0);
      std::fill_n(&sums.value(key, 0), out_width, 0);
    }
    LongSums<T> of_keys(sums.key, keys, width);
    LongSums<T> of_values(sums.value, keys, out_width);
    for (std::int64_t block = split, done = 0; block < blocks; block += splits, ++done) {
      if (done > 0 && done % (spill_every / block_size) == 0) {
        of_keys.spill();
        of_values.spill();
      }
      if (!backward(item, block, careful, gradients, sums)) return false;
    }
    of_keys.finish();
    of_values.finish();
    return true;
  }

 private:
  bool backward(std::int64_t item, std::int64_t block, bool careful,
                const AttentionGradients& gradients, const Sums<T>& sums) {
    start(item, block, careful);
    const auto saved_stats = matrix_of<const T>(plan_.saved_stats, item).from(0, first_);
    const auto out = ItemRows(plan_.out, item).read(first_, count_, results_room_.data());
    const ItemRows upstream_rows(gradients.upstream, item);
    const auto wide_upstream = upstream_rows.read(first_, count_, upstream_room_.data());
    const Matrix<T> grad_mask = matrix_of<T>(gradients.mask, item).from(first_, 0);
    alignas(64) T inverse_sums[block_size];
    alignas(64) T means[block_size];  // of the weights' gradients, by weight
    for (std::int64_t i = 0; i < count_; ++i) {
      maxima_[i] = saved_stats(0, i);
      inverse_sums[i] = saved_stats(1, i);
      const auto product = [&](Cursor at)
                               EMBER_INLINED { return at(&wide_upstream(i, 0)) * at(&out(i, 0)); };
      means[i] = hn::GetLane(RowWalk<T>{out_width}.fold(SumOp(), product).raw);
    }
    // A lone query needs its numbers in every lane.
    for (T* const numbers : {maxima_, inverse_sums, means})
      std::fill(numbers + count_, numbers + block_size, numbers[0]);
    Matrix<const F> upstream;
    if constexpr (rounds) {
      upstream = upstream_rows.target<F>(first_, nullptr).as_input();
    } else {
      upstream = wide_upstream;
    }
    const ItemRows results(gradients.query, item);
    const Matrix<T> grad_query = results.target(first_, results_room_.data());
    LongSums<T> long_grad_query(grad_query, count_, width);
    const bool dropping = drops();
    for (std::int64_t key = 0; key < visible_; key += tile_keys_) {
      if (spills_before(key)) long_grad_query.spill();
      if (key == 0) prefetch_next(plan_.query, plan_.key);
      const std::int64_t rows = score(key);
      if (key == 0) prefetch_next(plan_.out, plan_.value);
      gemm<F, T>({rows,
                  count_,
                  out_width,
                  read(value_, key, rows),
                  upstream.transposed(),
                  {grad_scores_, stride_}});
      for_lines(rows, [&](const auto& line, std::int64_t query) EMBER_INLINED {
        T* const x = scores_ + query;
        T* const g = grad_scores_ + query;
        const T* const dropout_scales = dropout_scales_ + query;
        const Pack<T> max = load(maxima_ + query);
        const Pack<T> inverse_sum = load(inverse_sums + query);
        const Pack<T> mean = load(means + query);
        line.each([&](Cursor at) EMBER_INLINED {
          const Pack<T> weight = exp(at(x) - max) * inverse_sum;
          const Pack<T> dropout_scale = dropping ? at(dropout_scales) : Pack<T>(1);
          at.put(weight * (at(g) * dropout_scale - mean), g);
          at.put(weight * dropout_scale, x);
        });
      });
      if (key == 0) prefetch_next(gradients.upstream, gradients.value);
      if (careful_) {
        set_hidden(scores_, rows, 0);
        set_hidden(grad_scores_, rows, 0);
      }
      const Matrix<T> grad_key = sums.key.from(key, 0);
      const Matrix<T> grad_value = sums.value.from(key, 0);
      sum_over_queries({rows, out_width, count_, factors(scores_, rows), upstream, grad_value,
                        grad_value.as_input()});
      const Matrix<const F> grad_scores = factors(grad_scores_, rows, scale());
      sum_over_queries({rows, width, count_, grad_scores, query_, grad_key, grad_key.as_input()});
      if (key == 0) prefetch_next(gradients.query, gradients.key);
      sum_over_keys({count_, width, rows, grad_scores.transposed(), read(key_, key, rows),
                     grad_query, key > 0 ? grad_query.as_input() : Matrix<const T>()});
      for (std::int64_t i = 0; grad_mask.data != nullptr && i < count_; ++i) {
        for (std::int64_t j = 0; j < rows; ++j) grad_mask(i, key + j) = tile(grad_scores_)(j, i);
      }
    }
    long_grad_query.finish();
    for (std::int64_t i = 0; !rounds && i < count_; ++i) {
      T* const row = grad_query.from(i, 0).data;
      scale_row(row, scale(), row, width);
    }
    results.write(first_, count_, grad_query);
    return is_sound(grad_query, width);
  }

  static constexpr std::int64_t lanes = Pack<T>::lanes;
  /// Scaled queries would then be rounded again, so the scale goes onto the scores instead.
  static constexpr bool rounds = !std::same_as<F, T>;

  [[nodiscard]] T scale() const { return static_cast<T>(plan_.settings.scale); }
  [[nodiscard]] bool drops() const { return plan_.settings.dropout.p > 0; }
  [[nodiscard]] Matrix<const T> tile(const T* numbers) const { return {numbers, stride_}; }

  [[nodiscard]] bool spills_before(std::int64_t key) const {
    return key > 0 && key % spill_every < tile_keys_;
  }

  /// Prefetches the block's rows in the next item, of a tensor of queries and one of keys.
  HWY_INLINE void prefetch_next(const Tensor& by_query, const Tensor& by_key) const {
    if (item_ + 1 == items || count_ < block_size) return;
    ItemRows(by_query, item_ + 1).prefetch({first_, first_ + count_});
    ItemRows(by_key, item_ + 1).prefetch({first_, std::min(keys, first_ + count_)});
  }

  /// Whether nothing hidden can have reached the block's results.
  [[nodiscard]] bool is_sound(Matrix<T> results, std::int64_t length) const {
    if (careful_ || (mask_.data == nullptr && !plan_.settings.causal_offset)) return true;
    Pack<T> zeros(0);
    for (std::int64_t i = 0; i < count_; ++i) {
      const T* const row = results.from(i, 0).data;
      for (std::int64_t j = 0; j < length; j += lanes)
        zeros = zeros + load(row + j, length - j) * 0;
    }
    return hn::GetLane(reduce_lanes<SumOp>(zeros).raw) == 0;
  }

  /// Whether the tile's key `j` is hidden from the block's query `i`.
  [[nodiscard]] bool is_hidden(std::int64_t j, std::int64_t i) const {
    return tile_start_ + j > first_ + i + plan_.settings.causal_offset.value_or(keys) ||
           (mask_.data != nullptr && mask_(tile_start_ + j, i) == lowest<T>);
  }

  void set_hidden(T* numbers, std::int64_t rows, T value) const {
    for (std::int64_t j = 0; j < rows; ++j) {
      for (std::int64_t i = 0; i < count_; ++i) {
        if (is_hidden(j, i)) numbers[j * stride_ + i] = value;
      }
    }
  }

  // Products whose left factor is a tile.

  void sum_over_keys(const Product<F, T>& product) const {
    if (!careful_) return gemm(product);
    multiply_visible(product, [this](std::int64_t i, std::int64_t j) { return is_hidden(j, i); });
  }
  void sum_over_queries(const Product<F, T>& product) const {
    if (!careful_) return gemm(product);
    multiply_visible(product, [this](std::int64_t j, std::int64_t i) { return is_hidden(j, i); });
  }

  /// A tile as an operand. Only one that is rounded is multiplied by `late_scale`.
  Matrix<const F> factors(const T* numbers, std::int64_t rows, T late_scale = 1) {
    if constexpr (rounds) {
      const std::int64_t size = rows * stride_;
      for (std::int64_t i = 0; i < size; i += lanes)
        store_flushed(load(numbers + i, size - i) * late_scale, &rounded_[i], size - i);
      return {rounded_.data(), stride_};
    } else {
      return tile(numbers);
    }
  }

  /// A tile's keys or values. They last until the next call.
  Matrix<const F> read(const ItemRows& from, std::int64_t key, std::int64_t rows) {
    return from.read(key, rows, keys_room_.data());
  }

  void start(std::int64_t item, std::int64_t block, bool careful) {
    careful_ = careful;
    item_ = item;
    first_ = block * block_size;
    count_ = std::min(block_size, queries - first_);
    visible_ = std::min(keys, first_ + count_ + plan_.settings.causal_offset.value_or(keys));
    key_ = ItemRows(plan_.key, item);
    value_ = ItemRows(plan_.value, item);
    mask_ = matrix_of<const T>(plan_.mask, item).from(first_, 0).transposed();
    const ItemRows all_queries(plan_.query, item);
    if constexpr (rounds) {
      query_ = all_queries.target<F>(first_, nullptr).as_input();
    } else {
      const Matrix<const T> query = all_queries.read(first_, count_, scaled_);
      for (std::int64_t i = 0; i < count_; ++i)
        scale_row(query.from(i, 0).data, scale(), scaled_ + i * width, width);
      query_ = {scaled_, width};
    }
  }

  /// Fills the tile that starts at `key` with its masked scores, and draws its dropout. Returns how
  /// many rows it has.
  std::int64_t score(std::int64_t key) {
    tile_start_ = key;
    const std::int64_t rows = std::min(tile_keys_, visible_ - key);
    const Matrix<const T> mask = mask_.from(key, 0);
    gemm<F, T>({rows,
                count_,
                width,
                read(key_, key, rows),
                query_.transposed(),
                {scores_, stride_},
                rounds ? Matrix<const T>() : mask});
    if constexpr (rounds) {
      scale_row(scores_, scale(), scores_, rows * stride_);
      for (std::int64_t j = 0; mask.data != nullptr && j < rows; ++j) {
        for (std::int64_t i = 0; i < count_; ++i) scores_[j * stride_ + i] += mask(j, i);
      }
    }
    const std::int64_t seen_by_all = first_ + plan_.settings.causal_offset.value_or(keys) - key;
    for (std::int64_t j = std::max<std::int64_t>(seen_by_all + 1, 0); j < rows; ++j) {
      RowWalk<T>{stride_}.each([&](Cursor at) EMBER_INLINED {
        T* const row = scores_ + j * stride_;
        at.put(select(RowWalk<T>::indices(at) < j - seen_by_all, lowest<T>, at(row)), row);
      });
    }
    if (careful_) set_hidden(scores_, rows, lowest<T>);
    if (drops()) draw(key, rows);
    return rows;
  }

  void draw(std::int64_t key, std::int64_t rows) {
    const AttentionDropout dropout = plan_.settings.dropout;
    const T dropout_scales[] = {0, static_cast<T>(dropout.keep_scale())};
    for (std::int64_t i = 0; i < count_; ++i) {
      auto place = static_cast<std::uint64_t>(
          ((dropout.first_item + item_) * queries + first_ + i) * keys + key);
      RandomBlock<float> units{};
      for (std::int64_t j = 0; j < rows; ++j, ++place) {
        if (j == 0 || place % 4 == 0) units = uniform_block<float>(dropout.state, place / 4);
        dropout_scales_[j * stride_ + i] =
            dropout_scales[units[place % 4] >= static_cast<float>(dropout.p) ? 1 : 0];
      }
    }
  }

  void drop(std::int64_t rows) {
    RowWalk<T>{rows * stride_}.each(
        [&](Cursor at) EMBER_INLINED { at.put(at(scores_) * at(dropout_scales_), scores_); });
  }

  /// Calls `body(line, query)` for each vector of queries. A lone query, as in decoding, has its
  /// keys spread over the lanes instead.
  template <class Body>
  HWY_INLINE void for_lines(std::int64_t rows, Body body) const {
    if (stride_ == 1) return body(RowWalk<T>{rows}, 0);
    for (std::int64_t query = 0; query < count_; query += lanes)
      body(ColumnWalk<T>{rows, stride_, lanes}, query);
  }

  const Attention& plan_;
  bool is_narrow_;
  bool widens_;
  std::int64_t stride_;  ///< from one row of a tile to the next
  std::int64_t tile_keys_;
  Scratch<T> scratch_;
  T* scores_;
  T* grad_scores_;     ///< the gradients of the weights, and then of the scores
  T* dropout_scales_;  ///< dropout's factors
  T* scaled_;          ///< the block's queries times the scale
  // For 16-bit floats.
  Scratch<T> results_room_;
  Scratch<T> upstream_room_;
  Scratch<F> keys_room_;
  Scratch<F> rounded_;

  // Of the current block.
  bool careful_ = false;
  std::int64_t item_ = 0;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  std::int64_t visible_ = 0;  ///< how many keys its last query sees
  std::int64_t tile_start_ = 0;
  Matrix<const F> query_;
  ItemRows key_;
  ItemRows value_;
  Matrix<const T> mask_;
  T maxima_[block_size] = {};
  T totals_[block_size] = {};
};

template <class T, class F>
void forward(const Attention& plan) {
  const Extents size(plan);
  parallel_for(size.items * size.blocks, std::max(size.grain(1), size.items * size.blocks / 64),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 Worker<T, F> worker(plan);
                 for (std::int64_t task = begin; task < end; ++task) {
                   for (const bool careful : {false, true}) {
                     if (worker.forward(task / size.blocks, task % size.blocks, careful)) break;
                   }
                 }
               });
}

/// All of an item's blocks add to its keys' gradients, so they are one task. Where items are few,
/// the blocks are split among several tasks, and each split but the first has partial sums.
template <class T, class F>
void backward(const Attention& plan, const AttentionGradients& gradients) {
  const Extents size(plan);
  const std::int64_t splits = std::min(ceil_div(16, size.items), ceil_div(size.blocks, 4));
  const std::int64_t per_item = size.keys * (size.width + size.out_width);
  const bool is_narrow = plan.out.dtype() != dtype_of<T>;
  // The first split of 16-bit floats needs room too: each thread's own, if it is the only split.
  const std::int64_t rooms = splits == 1 ? 0 : is_narrow ? splits : splits - 1;
  const Scratch<T> spare(rooms * size.items * per_item);
  const auto sums_of = [&](std::int64_t item, std::int64_t split, T* own = nullptr) -> Sums<T> {
    const std::int64_t room = splits - 1 - split;
    if (room < rooms) own = &spare[(room * size.items + item) * per_item];
    T* const of_values = own == nullptr ? nullptr : own + size.keys * size.width;
    if (split > 0) return {{own, size.width}, {of_values, size.out_width}};
    return {ItemRows(gradients.key, item).target(0, own),
            ItemRows(gradients.value, item).target(0, of_values)};
  };
  const auto write = [&](std::int64_t item, const Sums<T>& sums, std::int64_t key,
                         std::int64_t count) {
    ItemRows(gradients.key, item).write(key, count, sums.key.from(key, 0));
    ItemRows(gradients.value, item).write(key, count, sums.value.from(key, 0));
  };
  parallel_for(size.items * splits, size.grain(2 * size.blocks / splits),
               [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                 Worker<T, F> worker(plan);
                 const Scratch<T> own(is_narrow && splits == 1 ? per_item : 0);
                 for (std::int64_t task = begin; task < end; ++task) {
                   const Sums<T> sums = sums_of(task / splits, task % splits, own.data());
                   for (const bool careful : {false, true}) {
                     if (worker.backward_of_split(task / splits, task % splits, splits, careful,
                                                  gradients, sums))
                       break;
                   }
                   if (splits == 1) write(task, sums, 0, size.keys);
                 }
               });
  if (splits == 1) return;
  parallel_for(size.items * size.keys, 256, [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::int64_t key = row % size.keys;
      const Sums<T> total = sums_of(row / size.keys, 0);
      for (std::int64_t split = 1; split < splits; ++split) {
        const Sums<T> more = sums_of(row / size.keys, split);
        for (std::int64_t i = 0; i < size.width; ++i) total.key(key, i) += more.key(key, i);
        for (std::int64_t i = 0; i < size.out_width; ++i) total.value(key, i) += more.value(key, i);
      }
      if (is_narrow) write(row / size.keys, total, key, 1);
    }
  });
}

/// Calls `body.operator()<T, F>()`.
template <class Body>
void with_types(DType dtype, Body body) {
  if (dtype == DType::float64) return body.template operator()<double, double>();
#if HWY_TARGET == HWY_AVX3
  if (dtype == DType::bfloat16 && bfloat16_unit() != BFloat16Unit::none)
    return body.template operator()<float, BFloat16>();
#endif
  body.template operator()<float, float>();
}

void forward_kernel(const Attention& plan) {
  with_types(plan.out.dtype(), [&]<class T, class F>() { forward<T, F>(plan); });
}

void backward_kernel(const Attention& plan, const AttentionGradients& gradients) {
  with_types(plan.out.dtype(), [&]<class T, class F>() { backward<T, F>(plan, gradients); });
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
