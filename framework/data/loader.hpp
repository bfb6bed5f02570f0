#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include "framework/core/function_ref.hpp"
#include "framework/data/collate.hpp"
#include "framework/data/dataset.hpp"
#include "framework/data/stream.hpp"
#include "framework/io/state_dict.hpp"

namespace ember::data {

/// The options of a `DataLoader`.
struct LoaderOptions {
  std::int64_t batch_size = 1;  ///< on each rank
  bool shuffle = false;
  /// In place of `shuffle`: gives an epoch's indices, as a 1-D Variable. What it draws depends on
  /// the seed and the epoch alone: `[=] { return multinomial(weights, n, {.replacement = true}); }`
  std::function<Variable()> sampler = {};
  int num_workers = 0;  ///< threads that prefetch; with 0, the loop's own thread loads
  bool drop_last = false;
  int prefetch_factor = 2;  ///< batches that each worker may be ahead
  /// Of the order, and of what the data set draws. By default it is drawn from the default
  /// generator.
  std::optional<std::uint64_t> seed = {};
  /// Ranks split each `world_size * batch_size` samples among themselves, in as many steps each.
  int rank = 0;
  int world_size = 1;
  /// A stream is shuffled by drawing each sample at random from this many that were read ahead.
  std::int64_t shuffle_buffer = 10'000;
};

}  // namespace ember::data

namespace ember::detail {

/// The seed of a loader that is given none. It takes one draw from the default generator.
[[nodiscard]] std::uint64_t drawn_loader_seed();

/// The samples of one batch.
class BatchIndices {
 public:
  /// `key` names the epoch, and `position` is that of the first sample in its order.
  BatchIndices(data::Indices indices, std::uint64_t key, std::int64_t position)
      : indices_(indices), key_(key), position_(position) {}

  [[nodiscard]] data::Indices indices() const { return indices_; }
  /// Calls `fetch` with each index, and gives each call random numbers of its own.
  void for_each(FunctionRef<void(std::int64_t)> fetch) const;

 private:
  data::Indices indices_;
  std::uint64_t key_;
  std::int64_t position_;
};

/// A type-erased data set and its collation.
struct BatchSource {
  std::function<std::int64_t()> size;
  std::function<std::shared_ptr<void>(const BatchIndices&)> load;
};

/// A type-erased stream and its collation.
struct StreamSource {
  std::function<std::int64_t()> fingerprint;
  std::function<std::unique_ptr<StreamSamples>()> open;
};

struct LoaderState;

/// One loop over a loader. Its workers stop when it goes away.
class LoaderPass {
 public:
  explicit LoaderPass(std::shared_ptr<LoaderState> state);
  LoaderPass(LoaderPass&&) noexcept;
  LoaderPass& operator=(LoaderPass&&) noexcept;
  ~LoaderPass();

  /// The next batch, or null at the end of the epoch.
  [[nodiscard]] std::shared_ptr<void> next();

 private:
  struct Work;
  std::unique_ptr<Work> work_;
};

/// What a `DataLoader` does whatever the type of its batches.
class Loader {
 public:
  Loader(Loader&&) = default;
  Loader& operator=(Loader&&) = default;
  ~Loader() = default;

  /// The batches in an epoch. For a stream, it is an error.
  [[nodiscard]] std::int64_t size() const;
  /// The epoch that is running or comes next, counted from 0. Each has an order of its own.
  [[nodiscard]] std::int64_t epoch() const;
  /// Chooses the epoch of the next loop. A position that was loaded for that epoch is kept.
  void set_epoch(std::int64_t epoch);
  /// How many of its epoch's batches the next loop leaves out: 0, except after `load_state_dict`.
  [[nodiscard]] std::int64_t resumes_at() const;

  /// The samples in the latest batch. It is 0 on a rank for which an epoch's last step has none
  /// left, and which gets a dummy sample so that it takes the step too.
  [[nodiscard]] std::int64_t batch_samples() const;
  /// Multiply the latest batch's mean loss by this, and the average of the ranks' gradients is the
  /// gradient of the mean over all their samples. It is 1 wherever they have equal shares.
  [[nodiscard]] double loss_weight() const;

  /// The seed, the epoch, and how many of its samples all ranks together have handed out.
  [[nodiscard]] StateDict state_dict() const;
  /// The next loop goes on from there, with any batch size and any number of workers and ranks.
  void load_state_dict(const StateDict& state);

 protected:
  Loader(BatchSource source, data::LoaderOptions options);
  Loader(StreamSource source, data::LoaderOptions options);
  [[nodiscard]] LoaderPass start() { return LoaderPass(state_); }

 private:
  friend LoadAccess;
  [[nodiscard]] LoadPlan plan_load(const StateDict& state, const TensorSource& source);

  std::shared_ptr<LoaderState> state_;
};

template <class D>
using SamplesOf = std::vector<std::remove_cvref_t<decltype(std::declval<const D&>()[0])>>;

/// Stands for the data set's own `batch`, if it has one, and else for `collate`.
struct DefaultCollate {};

template <data::Dataset D, class Collate>
[[nodiscard]] auto load_batch(const D& dataset, const Collate& collate_fn,
                              const BatchIndices& picks) {
  constexpr bool by_default = std::is_same_v<Collate, DefaultCollate>;
  if constexpr (by_default && data::BatchDataset<D>) {
    return dataset.batch(picks.indices());
  } else {
    SamplesOf<D> samples;
    samples.reserve(picks.indices().size());
    picks.for_each([&](std::int64_t index) { samples.push_back(dataset[index]); });
    if constexpr (by_default) {
      return data::collate(samples);
    } else {
      return collate_fn(std::move(samples));
    }
  }
}

template <class D, class Collate>
using BatchOf = decltype(load_batch(std::declval<const D&>(), std::declval<const Collate&>(),
                                    std::declval<const BatchIndices&>()));

template <class S, class Collate>
[[nodiscard]] auto collate_streamed(const S& stream, const Collate& collate_fn,
                                    std::vector<StreamSample<S>>&& samples) {
  if constexpr (!std::is_same_v<Collate, DefaultCollate>) {
    return collate_fn(std::move(samples));
  } else if constexpr (requires { stream.batch(std::move(samples)); }) {
    return stream.batch(std::move(samples));
  } else {
    return data::collate(samples);
  }
}

template <class S, class Collate>
using StreamedBatchOf =
    decltype(collate_streamed(std::declval<const S&>(), std::declval<const Collate&>(), {}));

/// What can also be indexed is loaded by index.
template <class S>
concept OnlyStream = data::Stream<S> && !data::Dataset<S>;

}  // namespace ember::detail

namespace ember::data {

/// Hands out a data set or a stream in batches. Each loop over it is a new epoch.
///
///     data::DataLoader loader(data::TensorDataset(x, y), {.batch_size = 64, .shuffle = true});
///     for (const auto& [inputs, labels] : loader) ...
///
/// The batches do not depend on the number of workers, even if the data set draws random numbers.
/// An exception from it is thrown by the loop, when that batch's turn comes.
template <class Batch>
class DataLoader : public detail::Loader {
 public:
  /// It takes ownership of a temporary data set, and keeps a named `TensorDataset` or `Subset`
  /// alive. Any other named one must outlive it. It sees what is assigned to a named one.
  /// `collate_fn` makes a batch of a `std::vector` of samples; see `collate` for the default.
  template <Dataset D, class Collate = detail::DefaultCollate>
  explicit DataLoader(D&& dataset, LoaderOptions options = {}, Collate collate_fn = {})
      : Loader(source_of(detail::hold(std::forward<D>(dataset)), std::move(collate_fn)),
               std::move(options)) {}
  /// The same for a stream. It keeps a copy of a named `TableStream`.
  template <detail::OnlyStream S, class Collate = detail::DefaultCollate>
  explicit DataLoader(S&& stream, LoaderOptions options = {}, Collate collate_fn = {})
      : Loader(stream_source_of(detail::hold(std::forward<S>(stream)), std::move(collate_fn)),
               std::move(options)) {}

  /// Walks one epoch, in a range-based `for`.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(detail::LoaderPass pass) : pass_(std::move(pass)), batch_(pass_.next()) {}

    [[nodiscard]] Batch& operator*() const& { return *static_cast<Batch*>(batch_.get()); }
    /// So that `*loader.begin()` outlives its iterator.
    [[nodiscard]] Batch operator*() && { return std::move(**this); }
    Iterator& operator++() {
      batch_ = pass_.next();
      return *this;
    }
    [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    detail::LoaderPass pass_;
    std::shared_ptr<void> batch_;
  };

  [[nodiscard]] Iterator begin() { return Iterator(start()); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  template <class D, class Collate>
  static detail::BatchSource source_of(const std::shared_ptr<const D>& dataset,
                                       Collate collate_fn) {
    return {[dataset] { return static_cast<std::int64_t>(dataset->size()); },
            [dataset, collate_fn = std::move(collate_fn)](const detail::BatchIndices& picks) {
              return std::make_shared<Batch>(detail::load_batch(*dataset, collate_fn, picks));
            }};
  }

  template <class S, class Collate>
  static detail::StreamSource stream_source_of(const std::shared_ptr<const S>& stream,
                                               Collate collate_fn) {
    const auto fingerprint = [stream]() -> std::int64_t {
      if constexpr (requires(const S& s) { s.fingerprint(); }) return stream->fingerprint();
      return 0;
    };
    const auto make = [stream, collate_fn = std::move(collate_fn)](
                          std::vector<detail::StreamSample<S>>&& samples) {
      return std::make_shared<Batch>(
          detail::collate_streamed(*stream, collate_fn, std::move(samples)));
    };
    return {fingerprint, [stream, make] {
              return std::make_unique<detail::SamplesOfStream<S, decltype(make)>>(*stream, make);
            }};
  }
};

template <Dataset D, class Collate = detail::DefaultCollate>
DataLoader(D&&, LoaderOptions = {}, Collate = {})
    -> DataLoader<detail::BatchOf<std::remove_cvref_t<D>, Collate>>;

template <detail::OnlyStream S, class Collate = detail::DefaultCollate>
DataLoader(S&&, LoaderOptions = {}, Collate = {})
    -> DataLoader<detail::StreamedBatchOf<std::remove_cvref_t<S>, Collate>>;

}  // namespace ember::data
