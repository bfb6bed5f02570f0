#include "framework/data/loader.hpp"

#include <algorithm>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/random/philox.hpp"
#include "framework/core/threads/thread_scopes.hpp"
#include "framework/data/loading/prefetcher.hpp"
#include "framework/io/parts.hpp"

namespace ember::detail {
namespace {

/// Independent random streams, so that none depends on how much another has drawn.
enum class RandomStream : std::uint64_t { loader, epoch, order, batch, sample };

std::uint64_t seed_for(RandomStream stream, std::uint64_t key, std::uint64_t number) {
  const auto words = philox({key, static_cast<std::uint64_t>(stream)}, number);
  return std::uint64_t{words[0]} << 32 | words[1];
}

void check_options(const data::LoaderOptions& options) {
  const auto at_least = [](const char* name, std::int64_t value, std::int64_t least) {
    if (value < least)
      fail("DataLoader: expected {} of {} or more, but got {}", name, least, value);
  };
  at_least("a batch_size", options.batch_size, 1);
  at_least("num_workers", options.num_workers, 0);
  at_least("a prefetch_factor", options.prefetch_factor, 1);
  at_least("a world_size", options.world_size, 1);
  if (options.rank < 0 || options.rank >= options.world_size)
    fail("DataLoader: rank {} is outside a world of {}", options.rank, options.world_size);
  if (options.shuffle && options.sampler)
    fail("DataLoader: expected either shuffle or a sampler, but got both");
  if (options.world_size > 1 && (options.shuffle || options.sampler) && !options.seed)
    fail("DataLoader: the ranks must agree on the order, so give them all the same seed");
}

/// How an epoch's order, from some position on, is cut into steps, and each step among the ranks.
class Steps {
 public:
  /// One rank's part of a step, as positions in the order.
  struct Share {
    std::int64_t first = 0;
    std::int64_t samples = 0;
    std::int64_t step_samples = 0;  ///< of all ranks
  };

  Steps(const data::LoaderOptions& options, std::int64_t start, std::int64_t end)
      : start_(start),
        left_(std::max<std::int64_t>(end - start, 0)),
        rank_(options.rank),
        ranks_(options.world_size),
        stride_(std::min(options.batch_size, left_ + 1) * ranks_),  // the cap avoids overflow
        count_(options.drop_last ? left_ / stride_ : ceil_div(left_, stride_)) {}

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// A rank without samples gets the step's first as a dummy.
  [[nodiscard]] Share share(std::int64_t step) const {
    const std::int64_t all = std::min(stride_, left_ - step * stride_);
    const std::int64_t samples = all / ranks_ + (rank_ < all % ranks_ ? 1 : 0);
    const std::int64_t before = all / ranks_ * rank_ + std::min(rank_, all % ranks_);
    return {start_ + step * stride_ + (samples > 0 ? before : 0), samples, all};
  }

 private:
  std::int64_t start_;
  std::int64_t left_;
  std::int64_t rank_;
  std::int64_t ranks_;
  std::int64_t stride_;
  std::int64_t count_;
};

}  // namespace

std::uint64_t drawn_loader_seed() {
  const RandomState drawn = default_generator().next();
  return seed_for(RandomStream::loader, drawn.seed, drawn.draws);
}

struct LoaderState {
  BatchSource source;
  data::LoaderOptions options;
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;    ///< the samples of this epoch that were handed out
  bool resuming = false;        ///< the position was loaded, and no loop has used it yet
  std::int64_t generation = 0;  ///< incremented to invalidate a running loop
  Steps::Share latest = {};

  [[nodiscard]] std::uint64_t key() const { return seed_for(RandomStream::epoch, seed, epoch); }

  [[nodiscard]] std::vector<std::int64_t> order() const {
    Generator generator(seed_for(RandomStream::order, key(), 0));
    const DefaultGeneratorScope own(generator);
    const std::int64_t size = source.size();
    if (!options.sampler)
      return (options.shuffle ? randperm(size) : arange(size)).to_vector<std::int64_t>();
    const Variable sampled = options.sampler();
    if (sampled.dim() != 1 ||
        (sampled.dtype() != DType::int64 && sampled.dtype() != DType::int32)) {
      fail("DataLoader: expected 1-D int64 indices from the sampler, but got {} {}",
           sampled.dtype(), sampled.shape());
    }
    std::vector<std::int64_t> indices = sampled.to_vector<std::int64_t>();
    check_indices("DataLoader's sampler", indices, size);
    return indices;
  }

  [[nodiscard]] std::int64_t steps_from(std::int64_t start) const {
    return Steps(options, start, options.sampler ? std::ssize(order()) : source.size()).count();
  }

  void go_to(std::int64_t new_epoch) {
    epoch = new_epoch;
    position = 0;
    resuming = false;
    ++generation;
  }
};

void BatchIndices::for_each(FunctionRef<void(std::int64_t)> fetch) const {
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    Generator generator(seed_for(RandomStream::sample, key_, position_ + i));
    const DefaultGeneratorScope own(generator);
    fetch(indices_[i]);
  }
}

struct LoaderPass::Work {
  std::shared_ptr<LoaderState> state;
  std::int64_t generation = ++state->generation;
  std::uint64_t key = state->key();
  std::vector<std::int64_t> order = state->order();
  Steps steps{state->options, state->position, std::ssize(order)};
  std::int64_t step = 0;
  std::int64_t position = state->position;
  std::optional<Prefetcher> workers;

  explicit Work(std::shared_ptr<LoaderState> loader) : state(std::move(loader)) {
    if (const data::LoaderOptions& options = state->options; options.num_workers > 0) {
      workers.emplace([this](std::int64_t number) { return load(number); }, steps.count(),
                      options.num_workers,
                      std::int64_t{options.num_workers} * options.prefetch_factor);
    }
  }

  [[nodiscard]] std::shared_ptr<void> load(std::int64_t number) const {
    const Steps::Share share = steps.share(number);
    Generator generator(seed_for(RandomStream::batch, key, share.first));
    const DefaultGeneratorScope own(generator);
    const NoAutocast as_on_a_worker;
    const auto indices =
        data::Indices(order).subspan(share.first, std::max<std::int64_t>(share.samples, 1));
    return state->source.load(BatchIndices(indices, key, share.first));
  }
};

LoaderPass::LoaderPass(std::shared_ptr<LoaderState> state) {
  // The loop before this one was left early.
  if (state->position > 0 && !state->resuming) state->go_to(state->epoch + 1);
  work_ = std::make_unique<Work>(std::move(state));
  work_->state->resuming = false;
}

LoaderPass::LoaderPass(LoaderPass&&) noexcept = default;
LoaderPass& LoaderPass::operator=(LoaderPass&&) noexcept = default;
LoaderPass::~LoaderPass() = default;

std::shared_ptr<void> LoaderPass::next() {
  // Whatever leaves this function early ends the pass, and so stops the workers.
  std::unique_ptr<Work> work = std::move(work_);
  if (!work) fail("DataLoader: this loop has ended");
  LoaderState& state = *work->state;
  // A load that was rolled back has not moved it.
  if (work->generation != state.generation || work->key != state.key() ||
      work->position != state.position) {
    fail(
        "DataLoader: another loop, set_epoch or load_state_dict moved the loader during this loop. "
        "A loop inside a loop needs a loader of its own.");
  }
  state.resuming = false;
  if (work->step == work->steps.count()) {
    state.go_to(state.epoch + 1);
    return nullptr;
  }
  std::shared_ptr<void> batch = work->workers ? work->workers->take() : work->load(work->step);
  state.latest = work->steps.share(work->step++);
  work->position = state.position += state.latest.step_samples;
  work_ = std::move(work);
  return batch;
}

Loader::Loader(BatchSource source, data::LoaderOptions options) {
  check_options(options);
  const std::uint64_t seed = options.seed ? *options.seed : drawn_loader_seed();
  state_ = std::make_shared<LoaderState>(LoaderState{std::move(source), std::move(options), seed});
}

std::int64_t Loader::size() const { return state_->steps_from(0); }

std::int64_t Loader::epoch() const { return state_->epoch; }

void Loader::set_epoch(std::int64_t epoch) {
  if (epoch < 0) fail("DataLoader::set_epoch: expected 0 or more, but got {}", epoch);
  if (epoch != state_->epoch || !state_->resuming) state_->go_to(epoch);
}

std::int64_t Loader::resumes_at() const {
  return state_->resuming ? size() - state_->steps_from(state_->position) : 0;
}

std::int64_t Loader::batch_samples() const { return state_->latest.samples; }

double Loader::loss_weight() const {
  const Steps::Share& share = state_->latest;
  if (share.step_samples == 0) return 1;
  return static_cast<double>(share.samples * state_->options.world_size) /
         static_cast<double>(share.step_samples);
}

StateDict Loader::state_dict() const {
  return io::pack({{"seed", state_->seed},
                   {"epoch", state_->epoch},
                   {"position", state_->position},
                   {"dataset_size", state_->source.size()}});
}

void Loader::load_state_dict(const StateDict& state) { plan_load(state, {}).run(); }

LoadPlan Loader::plan_load(const StateDict& state, const TensorSource& /*source*/) {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::int64_t size = 0;
  io::unpack({{"seed", seed}, {"epoch", epoch}, {"position", position}, {"dataset_size", size}},
             state);
  if (epoch < 0 || epoch == INT64_MAX || position < 0 ||
      (position > size && !state_->options.sampler)) {
    fail("DataLoader::load_state_dict: there is no position {} in epoch {} of {} samples", position,
         epoch, size);
  }
  // Between epochs, the data may grow or shrink.
  if (position > 0 && size != state_->source.size()) {
    fail(
        "DataLoader::load_state_dict: the position is within an epoch over {} samples, but this "
        "data set has {}",
        size, state_->source.size());
  }
  return {{}, [=, &loader = *state_] {
            loader.seed = seed;
            loader.epoch = epoch;
            loader.position = position;
            loader.resuming = true;
          }};
}

}  // namespace ember::detail
