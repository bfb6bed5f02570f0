#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace ember::detail {

template <class S>
using ReaderOf = decltype(std::declval<const S&>().open());

template <class S>
using StreamSample = typename decltype(std::declval<ReaderOf<S>&>().next())::value_type;

}  // namespace ember::detail

namespace ember::data {

/// A data set without a size. `open()` returns a reader, whose `next()` returns a `std::optional`
/// with the next sample, or an empty one at the end. Every reader must give the same samples in the
/// same order, since each rank has its own, and a resumed epoch reads up to its position again.
///
/// It may also have these methods:
/// - `batch(std::vector<Sample>)`, in place of `collate`. Costly work belongs there: workers call
///   it at the same time, and each rank only for its own samples.
/// - `fingerprint()`, an integer. A position within an epoch is refused if that has changed.
template <class S>
concept Stream = requires(detail::ReaderOf<std::remove_cvref_t<S>>& reader) {
  { reader.next() } -> std::same_as<std::optional<detail::StreamSample<std::remove_cvref_t<S>>>>;
};

}  // namespace ember::data

namespace ember::detail {

/// The samples of an open stream, whatever their type. They go from the reader into a buffer, from
/// there into a step, and some of the step into a batch.
class StreamSamples {
 public:
  using MakeBatch = std::function<std::shared_ptr<void>()>;

  virtual ~StreamSamples() = default;

  /// Adds the next sample to the buffer, unless the stream has ended.
  [[nodiscard]] virtual bool read() = 0;
  /// Moves a sample from the buffer to the step. The buffer's last one takes its place.
  virtual void pick(std::size_t index) = 0;
  /// Ends the step, and returns the collation of some of its samples, which any thread may call.
  virtual MakeBatch take(std::size_t first, std::size_t count) = 0;
};

template <data::Stream S, class Collate>
class SamplesOfStream final : public StreamSamples {
 public:
  SamplesOfStream(const S& stream, const Collate& collate_fn)
      : reader_(stream.open()), collate_(collate_fn) {}

  [[nodiscard]] bool read() override {
    std::optional<StreamSample<S>> sample = reader_.next();
    if (sample) buffer_.push_back(std::move(*sample));
    return sample.has_value();
  }
  void pick(std::size_t index) override {
    step_.push_back(std::move(buffer_[index]));
    if (index + 1 < buffer_.size()) buffer_[index] = std::move(buffer_.back());
    buffer_.pop_back();
  }
  MakeBatch take(std::size_t first, std::size_t count) override {
    const auto share = std::make_shared<Samples>();
    share->reserve(count);
    for (std::size_t i = 0; i < count; ++i) share->push_back(std::move(step_[first + i]));
    step_.clear();
    return [this, share] { return collate_(std::move(*share)); };
  }

 private:
  using Samples = std::vector<StreamSample<S>>;

  ReaderOf<S> reader_;
  Collate collate_;
  Samples buffer_;
  Samples step_;
};

}  // namespace ember::detail
