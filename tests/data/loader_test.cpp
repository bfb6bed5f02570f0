#include <algorithm>
#include <atomic>
#include <latch>
#include <numeric>
#include <set>
#include <stdexcept>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;
using data::DataLoader;
using Batches = std::vector<Numbers>;

namespace {

/// Sample i is what a function makes of i.
struct Computed {
  std::int64_t count;
  std::function<double(std::int64_t)> function = [](std::int64_t i) { return i; };

  [[nodiscard]] std::int64_t size() const { return count; }
  double operator[](std::int64_t index) const { return function(index); }
};

/// The index, with a random fraction, as augmentation would add.
Computed noisy(std::int64_t count) {
  return {count, [](std::int64_t i) { return static_cast<double>(i) + rand({}).item<double>(); }};
}

Batches epoch_of(DataLoader<Variable>& loader) {
  Batches batches;
  for (const Variable& batch : loader) batches.push_back(numbers(batch));
  return batches;
}

Batches epoch_of(const Computed& dataset, const data::LoaderOptions& options) {
  DataLoader loader(dataset, options);
  const std::int64_t promised = loader.size();
  Batches batches = epoch_of(loader);
  CHECK(std::ssize(batches) == promised);
  return batches;
}

Numbers joined(const Batches& batches) {
  Numbers all;
  for (const Numbers& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

/// What all ranks get in each step, side by side and without stand-ins.
Batches combined(const Computed& dataset, data::LoaderOptions options,
                 const StateDict& state = {}) {
  Batches steps;
  for (options.rank = 0; options.rank < options.world_size; ++options.rank) {
    DataLoader loader(dataset, options);
    if (!state.empty()) loader.load_state_dict(state);
    if (options.rank == 0) steps.resize(loader.size() - loader.resumes_at());
    std::size_t step = 0;
    for (const Variable& batch : loader) {
      Numbers& all = steps.at(step++);
      CHECK(batch.numel() == std::max<std::int64_t>(loader.batch_samples(), 1));
      for (std::int64_t i = 0; i < loader.batch_samples(); ++i)
        all.push_back(batch[i].item<double>());
    }
    CHECK(step == steps.size());
  }
  return steps;
}

}  // namespace

TEST_CASE("a loader cuts batches in order, and may drop a short last one") {
  CHECK(epoch_of({5}, {.batch_size = 2}) == Batches{{0, 1}, {2, 3}, {4}});
  CHECK(epoch_of({5}, {.batch_size = 2, .drop_last = true}) == Batches{{0, 1}, {2, 3}});
  CHECK(epoch_of({2}, {.batch_size = 2, .drop_last = true}) == Batches{{0, 1}});
  CHECK(epoch_of({2}, {.batch_size = INT64_MAX}) == Batches{{0, 1}});
  CHECK(epoch_of({2}, {.batch_size = 9, .drop_last = true}).empty());
  CHECK(epoch_of({0}, {.shuffle = true, .num_workers = 2}).empty());
}

TEST_CASE("a shuffled order depends on the seed and the epoch alone") {
  DataLoader loader(Computed{50}, {.batch_size = 8, .shuffle = true, .seed = 1});
  const Numbers first = joined(epoch_of(loader));
  const Numbers second = joined(epoch_of(loader));
  CHECK(loader.epoch() == 2);
  CHECK(first != second);
  CHECK(std::ranges::is_permutation(first, numbers(arange(50))));
  CHECK(first == joined(epoch_of({50}, {.batch_size = 3, .shuffle = true, .seed = 1})));
  CHECK(first != joined(epoch_of({50}, {.shuffle = true, .seed = 2})));

  loader.set_epoch(0);
  const Variable& peeked = *loader.begin();
  CHECK(numbers(peeked) == Numbers(first.begin(), first.begin() + 8));
  CHECK(joined(epoch_of(loader)) == second);  // a loop that was left early is not taken up again

  manual_seed(5);
  const Batches unseeded = epoch_of({50}, {.shuffle = true});
  CHECK(unseeded != epoch_of({50}, {.shuffle = true}));
  manual_seed(5);
  CHECK(unseeded == epoch_of({50}, {.shuffle = true}));
}

TEST_CASE("a sampler chooses the indices, anew in each epoch") {
  const auto weighted = [] {
    return multinomial(from_values<float>({0, 1, 0, 1}), 40, {.replacement = true});
  };
  DataLoader loader(Computed{4}, {.batch_size = 16, .sampler = weighted, .seed = 0});
  CHECK(loader.size() == 3);
  const Numbers first = joined(epoch_of(loader));
  CHECK(std::set(first.begin(), first.end()) == std::set<double>{1, 3});
  CHECK(first != joined(epoch_of(loader)));
  CHECK(first == joined(epoch_of({4}, {.sampler = weighted, .seed = 0})));
  CHECK_REFUSED(epoch_of({3}, {.sampler = weighted}), "index 3 is outside a data set of 3");
  CHECK_REFUSED(epoch_of({3}, {.sampler = [] { return ones({2}); }}), "but got float32 [2]");
}

TEST_CASE("ranks share out what one process would get, whatever is left over") {
  for (const int ranks : {2, 3, 5}) {
    for (const std::int64_t size : {1, 12, 13, 14, 29}) {
      for (const bool drop : {false, true}) {
        data::LoaderOptions options{.shuffle = true, .drop_last = drop, .seed = 7};
        options.batch_size = 2 * ranks;
        const Batches alone = epoch_of(noisy(size), options);
        options.batch_size = 2;
        options.world_size = ranks;
        CHECK(combined(noisy(size), options) == alone);
      }
    }
  }
}

TEST_CASE("with loss_weight, the average over ranks is the mean over samples") {
  for (const std::int64_t size : {2, 5, 9}) {
    double average = 0;
    for (int rank = 0; rank < 3; ++rank) {
      DataLoader loader(Computed{size}, {.batch_size = 3, .rank = rank, .world_size = 3});
      for (const Variable& batch : loader)
        average += batch.mean().item<double>() * loader.loss_weight() / 3;
    }
    CHECK(average == doctest::Approx(static_cast<double>(size - 1) / 2).epsilon(1e-14));
  }
}

TEST_CASE("a position resumes on another number of ranks, without a gap or a repeat") {
  const Numbers whole = joined(epoch_of(noisy(23), {.shuffle = true, .seed = 3}));
  DataLoader before(noisy(23),
                    {.batch_size = 4, .shuffle = true, .seed = 3, .rank = 1, .world_size = 2});
  (void)before.begin();
  const Batches after =
      combined(noisy(23), {.batch_size = 2, .shuffle = true, .seed = 0, .world_size = 3},
               before.state_dict());
  CHECK(joined(after) == Numbers(whole.begin() + 8, whole.end()));
}

TEST_CASE("a loader refuses bad options, nested loops and a position in other data") {
  CHECK_REFUSED(DataLoader(Computed{1}, {.batch_size = 0}), "a batch_size of 1 or more");
  CHECK_REFUSED(DataLoader(Computed{1}, {.num_workers = -1}), "num_workers of 0 or more");
  CHECK_REFUSED(DataLoader(Computed{1}, {.rank = 1}), "rank 1 is outside a world of 1");
  CHECK_REFUSED(DataLoader(Computed{1}, {.shuffle = true, .world_size = 2}), "the same seed");

  DataLoader loader(Computed{4});
  auto outer = loader.begin();
  const StateDict within = loader.state_dict();
  (void)epoch_of(loader);
  CHECK_REFUSED(++outer, "needs a loader of its own");

  DataLoader longer(Computed{5});
  CHECK_REFUSED(longer.load_state_dict(within), "over 4 samples, but this data set has 5");
  StateDict damaged = within;
  damaged["position"] = full({}, 9);
  CHECK_REFUSED(loader.load_state_dict(damaged), "there is no position 9");
  longer.load_state_dict(loader.state_dict());
  CHECK(longer.epoch() == 2);
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("workers change neither the batches nor the default generator") {
  const RandomState before = default_generator().state();
  const Batches alone = epoch_of(noisy(41), {.batch_size = 3, .shuffle = true, .seed = 1});
  for (const int workers : {1, 4, 30}) {
    CHECK(alone == epoch_of(noisy(41),
                            {.batch_size = 3, .shuffle = true, .num_workers = workers, .seed = 1}));
  }
  CHECK(default_generator().state() == before);
  std::set<double> noise;
  for (const double sample : joined(alone)) noise.insert(sample - static_cast<int>(sample));
  CHECK(noise.size() == 41);
}

TEST_CASE("a data set runs without the loop's Autocast, on any number of workers") {
  const Computed modes{4, [](std::int64_t /*i*/) { return is_autocast_enabled() ? 1.0 : 0.0; }};
  const Autocast mixed;
  for (const int workers : {0, 2})
    CHECK(joined(epoch_of(modes, {.batch_size = 2, .num_workers = workers})) == Numbers(4, 0));
  CHECK(is_autocast_enabled());
}

TEST_CASE("workers load side by side and ahead of the loop, but only so far") {
  std::latch together(2);
  std::latch ahead(5);
  std::atomic<int> loaded = 0;
  const Computed dataset{100, [&](std::int64_t i) {
                           if (i < 2) together.arrive_and_wait();
                           if (i < 5) ahead.count_down();
                           return ++loaded;
                         }};
  DataLoader loader(dataset, {.num_workers = 2, .prefetch_factor = 2});
  for ([[maybe_unused]] const Variable& batch : loader) {
    ahead.wait();
    break;
  }
  CHECK(loaded == 5);
}

TEST_CASE("an exception in a data set reaches the loop at its batch's turn") {
  const Computed dataset{20, [](std::int64_t i) {
                           if (i >= 7) throw std::out_of_range("sample " + std::to_string(i));
                           return i;
                         }};
  for (const int workers : {0, 3}) {
    DataLoader loader(dataset, {.batch_size = 2, .num_workers = workers});
    Batches seen;
    const auto loop = [&] {
      for (const Variable& batch : loader) seen.push_back(numbers(batch));
    };
    CHECK_THROWS_WITH_AS(loop(), "sample 7", std::out_of_range);
    CHECK(seen == Batches{{0, 1}, {2, 3}, {4, 5}});
    CHECK(loader.state_dict().at("position").item<int>() == 6);
  }
}

TEST_CASE("training that resumes after any step ends with the same bits") {
  // Runs three epochs from `state`, and keeps the state after each step.
  const auto train = [](std::uint64_t seed, const StateDict& state, std::vector<StateDict>& kept) {
    manual_seed(seed);
    Variable weight = zeros({}, {.dtype = DType::float64});
    DataLoader loader(noisy(10), {.batch_size = 4, .shuffle = true, .num_workers = 2});
    int epoch = 0;
    const io::Parts run = {
        {"weight", weight}, {"loader", loader}, {"epoch", epoch}, {"random", default_generator()}};
    if (!state.empty()) io::unpack(run, state);
    for (; epoch < 3; ++epoch) {
      loader.set_epoch(epoch);
      for (const Variable& batch : loader) {
        weight = weight * rand({}) + batch.sum();
        kept.push_back(io::pack(run));
      }
    }
    return weight.item<double>();
  };
  std::vector<StateDict> states;
  const double unbroken = train(1, {}, states);
  REQUIRE(states.size() == 9);
  for (std::size_t step = 0; step < states.size(); ++step) {
    std::vector<StateDict> later;
    CHECK(train(2, states[step], later) == unbroken);
    CHECK(later.size() == 8 - step);
  }
}

TEST_SUITE_END();
