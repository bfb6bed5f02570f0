#include "framework/data/loader.hpp"

#include <algorithm>
#include <numeric>

#include "framework/autograd/autocast/policy.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/threads/thread_scopes.hpp"
#include "framework/data/loading/prefetcher.hpp"
#include "framework/data/loading/stream_epoch.hpp"
#include "framework/io/parts.hpp"

namespace ember::detail {
namespace {

void check_options(const data::LoaderOptions& options) {
  const auto at_least = [](const char* name, std::int64_t value, std::int64_t least) {
    if (value < least)
      fail("DataLoader: expected {} of {} or more, but got {}", name, least, value);
  };
  at_least("a batch_size", options.batch_size, 1);
  at_least("num_workers", options.num_workers, 0);
  at_least("a prefetch_factor", options.prefetch_factor, 1);
  at_least("a world_size", options.world_size, 1);
  at_least("a shuffle_buffer", options.shuffle_buffer, 1);
  if (options.rank < 0 || options.rank >= options.world_size)
    fail("DataLoader: rank {} is outside a world of {}", options.rank, options.world_size);
  if (options.shuffle && options.sampler)
    fail("DataLoader: expected either shuffle or a sampler, but got both");
  if (options.world_size > 1 && (options.shuffle || options.sampler) && !options.seed)
    fail("DataLoader: the ranks must agree on the order, so give them all the same seed");
}

/// Where a checkpoint left a loader. Between epochs, the data and its order may change.
struct SavedPosition {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;

  [[nodiscard]] bool is_possible() const {
    return epoch >= 0 && epoch < INT64_MAX && position >= 0;
  }

  void load(const StateDict& state, const BatchSource& source, const data::LoaderOptions& options) {
    std::int64_t size = 0;
    io::unpack({{"seed", seed}, {"epoch", epoch}, {"position", position}, {"dataset_size", size}},
               state);
    if (!is_possible() || (position > size && !options.sampler)) {
      fail("DataLoader::load_state_dict: there is no position {} in epoch {} of {} samples",
           position, epoch, size);
    }
    if (position > 0 && size != source.size()) {
      fail(
          "DataLoader::load_state_dict: the position is within an epoch over {} samples, but this "
          "data set has {}",
          size, source.size());
    }
  }

  void load(const StateDict& state, const StreamSource& source,
            const data::LoaderOptions& options) {
    std::int64_t fingerprint = 0;
    std::int64_t buffer = 0;
    io::unpack({{"seed", seed},
                {"epoch", epoch},
                {"position", position},
                {"fingerprint", fingerprint},
                {"shuffle_buffer", buffer}},
               state);
    if (!is_possible() || position > INT64_MAX / 2)
      fail("DataLoader::load_state_dict: there is no position {} in epoch {}", position, epoch);
    if (position > 0 && fingerprint != source.fingerprint()) {
      fail(
          "DataLoader::load_state_dict: the position is within an epoch over another stream, or "
          "over a file that has changed since");
    }
    if (position > 0 && buffer != buffer_size_of(options)) {
      fail(
          "DataLoader::load_state_dict: the position is within an epoch with a shuffle_buffer of "
          "{}, but this loader's is {} (1 without shuffle)",
          buffer, buffer_size_of(options));
    }
  }
};

}  // namespace

std::uint64_t drawn_loader_seed() {
  const RandomState drawn = default_generator().next();
  return seed_for(RandomStream::loader, drawn.seed, drawn.draws);
}

struct LoaderState {
  BatchSource source;
  StreamSource stream;  ///< in its place
  data::LoaderOptions options;
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  std::int64_t position = 0;    ///< the samples of this epoch that were handed out
  bool resuming = false;        ///< the position was loaded, and no loop has used it yet
  std::int64_t generation = 0;  ///< incremented to invalidate a running loop
  Steps::Share latest = {};

  [[nodiscard]] std::uint64_t key() const { return seed_for(RandomStream::epoch, seed, epoch); }

  [[nodiscard]] bool is_stream() const { return static_cast<bool>(stream.open); }

  /// Nothing where the samples come as they are stored.
  [[nodiscard]] std::optional<std::vector<std::int64_t>> order() const {
    if (is_stream() || (!options.shuffle && !options.sampler)) return {};
    Generator generator(seed_for(RandomStream::order, key(), 0));
    const DefaultGeneratorScope own(generator);
    const std::int64_t size = source.size();
    if (options.shuffle) return randperm(size).to_vector<std::int64_t>();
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
    return Steps(options, start, options.sampler ? std::ssize(*order()) : source.size()).count();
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
  std::optional<std::vector<std::int64_t>> order = state->order();
  std::optional<Steps> steps;
  std::optional<StreamEpoch> stream;  ///< in their place
  std::int64_t step = 0;
  std::int64_t position = state->position;
  std::optional<Prefetcher> workers;

  explicit Work(std::shared_ptr<LoaderState> loader) : state(std::move(loader)) {
    const data::LoaderOptions& options = state->options;
    if (state->is_stream()) {
      stream.emplace(state->stream, options, key, position);
    } else {
      steps.emplace(options, position, order ? std::ssize(*order) : state->source.size());
    }
    if (options.num_workers > 0) {
      workers.emplace([this](std::int64_t number) { return load(number); },
                      steps ? steps->count() : INT64_MAX, options.num_workers,
                      std::int64_t{options.num_workers} * options.prefetch_factor);
    }
  }

  /// Null at the end of the epoch.
  [[nodiscard]] std::shared_ptr<LoadedStep> next() {
    if (steps && step == steps->count()) return nullptr;
    const std::int64_t number = step++;
    return workers ? std::static_pointer_cast<LoadedStep>(workers->take()) : load(number);
  }

  [[nodiscard]] std::shared_ptr<LoadedStep> load(std::int64_t number) {
    if (stream) return stream->load(number);
    const Steps::Share share = steps->share(number);
    Generator generator(seed_for(RandomStream::batch, key, share.first));
    const DefaultGeneratorScope own(generator);
    const NoAutocast as_on_a_worker;
    std::vector<std::int64_t> indices(std::max<std::int64_t>(share.samples, 1));
    std::iota(indices.begin(), indices.end(), share.first);
    if (order)
      for (std::int64_t& index : indices) index = (*order)[index];
    return std::make_shared<LoadedStep>(
        LoadedStep{state->source.load(BatchIndices(indices, key, share.first)), share});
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
  const std::shared_ptr<LoadedStep> step = work->next();
  if (!step) {
    state.go_to(state.epoch + 1);
    return nullptr;
  }
  state.latest = step->share;
  work->position = state.position += state.latest.step_samples;
  work_ = std::move(work);
  return std::move(step->batch);
}

Loader::Loader(BatchSource source, data::LoaderOptions options) {
  check_options(options);
  const std::uint64_t seed = options.seed ? *options.seed : drawn_loader_seed();
  state_ =
      std::make_shared<LoaderState>(LoaderState{std::move(source), {}, std::move(options), seed});
}

Loader::Loader(StreamSource source, data::LoaderOptions options)
    : Loader(BatchSource(), std::move(options)) {
  if (state_->options.sampler) fail("DataLoader: a stream has no indices for a sampler to choose");
  state_->stream = std::move(source);
}

std::int64_t Loader::size() const {
  if (state_->is_stream()) fail("DataLoader::size: a stream has no size");
  return state_->steps_from(0);
}

std::int64_t Loader::epoch() const { return state_->epoch; }

void Loader::set_epoch(std::int64_t epoch) {
  if (epoch < 0) fail("DataLoader::set_epoch: expected 0 or more, but got {}", epoch);
  if (epoch != state_->epoch || !state_->resuming) state_->go_to(epoch);
}

std::int64_t Loader::resumes_at() const {
  if (!state_->resuming) return 0;
  if (!state_->is_stream()) return size() - state_->steps_from(state_->position);
  return Steps(state_->options, 0, state_->position).count();
}

std::int64_t Loader::batch_samples() const { return state_->latest.samples; }

double Loader::loss_weight() const {
  const Steps::Share& share = state_->latest;
  if (share.step_samples == 0) return 1;
  return static_cast<double>(share.samples * state_->options.world_size) /
         static_cast<double>(share.step_samples);
}

StateDict Loader::state_dict() const {
  io::Parts parts{{"seed", state_->seed}, {"epoch", state_->epoch}, {"position", state_->position}};
  if (state_->is_stream()) {
    parts.emplace_back("fingerprint", state_->stream.fingerprint());
    parts.emplace_back("shuffle_buffer", buffer_size_of(state_->options));
  } else {
    parts.emplace_back("dataset_size", state_->source.size());
  }
  return io::pack(parts);
}

void Loader::load_state_dict(const StateDict& state) { plan_load(state, {}).run(); }

LoadPlan Loader::plan_load(const StateDict& state, const TensorSource& /*source*/) {
  SavedPosition saved;
  if (state_->is_stream()) {
    saved.load(state, state_->stream, state_->options);
  } else {
    saved.load(state, state_->source, state_->options);
  }
  return {{}, [saved, &loader = *state_] {
            loader.seed = saved.seed;
            loader.epoch = saved.epoch;
            loader.position = saved.position;
            loader.resuming = true;
          }};
}

}  // namespace ember::detail
