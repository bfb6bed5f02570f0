#include "framework/data/loading/stream_epoch.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/threads/thread_scopes.hpp"

namespace ember::detail {

StreamEpoch::StreamEpoch(const StreamSource& source, const data::LoaderOptions& options,
                         std::uint64_t key, std::int64_t position)
    : options_(options), key_(key), generator_(seed_for(RandomStream::sample, key, 0)) {
  const DefaultGeneratorScope own(generator_);
  const NoAutocast as_on_a_worker;
  samples_ = source.open();
  // Drawing the same samples again restores the buffer, which no checkpoint has to hold.
  while (position_ < position) {
    if (pick(std::min<std::int64_t>(position - position_, 1024)) == 0) {
      fail("DataLoader: the loaded position is after {} samples, but the stream ends after {}",
           position, position_);
    }
    samples_->take(0, 0);
  }
}

std::int64_t StreamEpoch::pick(std::int64_t count) {
  const DefaultGeneratorScope own(generator_);
  const std::int64_t capacity = buffer_size_of(options_);
  const std::int64_t first = position_;
  for (; position_ - first < count; ++position_, --buffered_) {
    while (buffered_ < capacity && !has_ended_) {
      has_ended_ = !samples_->read();
      if (!has_ended_) ++buffered_;
    }
    if (buffered_ == 0) break;
    samples_->pick(buffered_ == 1 ? 0 : seed_for(RandomStream::order, key_, position_) % buffered_);
  }
  return position_ - first;
}

std::shared_ptr<LoadedStep> StreamEpoch::load(std::int64_t number) {
  const NoAutocast as_on_a_worker;
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return turn_ == number; });
  ++turn_;
  turn_changed_.notify_all();  // they get the lock once this step is read, or has failed

  const std::int64_t first = position_;
  const std::int64_t ranks = options_.world_size;
  try {
    pick(std::min(options_.batch_size, INT64_MAX / ranks) * ranks);
  } catch (...) {
    has_ended_ = true;  // no other worker may use a reader that has thrown
    buffered_ = 0;
    throw;
  }
  const Steps steps(options_, first, position_);
  if (steps.count() == 0) return nullptr;
  const Steps::Share share = steps.share(0);
  const StreamSamples::MakeBatch make_batch =
      samples_->take(share.first - first, std::max<std::int64_t>(share.samples, 1));
  lock.unlock();

  Generator generator(seed_for(RandomStream::batch, key_, share.first));
  const DefaultGeneratorScope own(generator);
  return std::make_shared<LoadedStep>(LoadedStep{make_batch(), share});
}

}  // namespace ember::detail
