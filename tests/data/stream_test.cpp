#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// 0, 1, 2 and so on, each with a random fraction if it is noisy.
struct Counting {
  std::int64_t count;
  bool is_noisy = false;
  std::int64_t broken = -1;

  struct Reader {
    const Counting& stream;
    std::int64_t at = 0;

    std::optional<double> next() {
      if (at == stream.broken) throw std::out_of_range("broken");
      if (at == stream.count) return {};
      return static_cast<double>(at++) + (stream.is_noisy ? rand({}).item<double>() : 0);
    }
  };

  [[nodiscard]] Reader open() const { return {*this}; }
};

Numbers streamed(data::DataLoader<Variable>& loader) {
  Numbers all;
  for (const Variable& batch : loader)
    for (const double sample : numbers(batch)) all.push_back(sample);
  return all;
}

Numbers streamed(const Counting& stream, const data::LoaderOptions& options) {
  data::DataLoader loader(stream, options);
  return streamed(loader);
}

Numbers counted(std::int64_t count) { return arange(count).to_vector<double>(); }

}  // namespace

TEST_CASE("a stream comes in batches, in each epoch from its start") {
  data::DataLoader loader(Counting{10}, {.batch_size = 4});
  CHECK(streamed(loader) == counted(10));
  CHECK(streamed(loader) == counted(10));
  CHECK(loader.epoch() == 2);
  CHECK(streamed({10}, {.batch_size = 4, .drop_last = true}) == counted(8));
  CHECK(streamed({10}, {.batch_size = INT64_MAX}) == counted(10));
  CHECK(streamed({0}, {.shuffle = true, .num_workers = 2}).empty());

  data::DataLoader sizes(Counting{10}, {.batch_size = 4},
                         [](const Numbers& some) { return some.size(); });
  CHECK(*sizes.begin() == 4);
  CHECK_REFUSED(loader.size(), "a stream has no size");
  CHECK_REFUSED(streamed({1}, {.sampler = [] { return arange(1); }}), "no indices for a sampler");
  CHECK_REFUSED(streamed({1}, {.shuffle_buffer = 0}), "a shuffle_buffer of 1 or more");
}

TEST_CASE("a stream is shuffled through its buffer, in an order that stays") {
  data::DataLoader loader(Counting{500},
                          {.batch_size = 7, .shuffle = true, .seed = 1, .shuffle_buffer = 20});
  const Numbers first = streamed(loader);
  CHECK(std::ranges::is_permutation(first, counted(500)));
  for (std::size_t i = 0; i < first.size(); ++i) CHECK(first[i] < static_cast<double>(i + 20));
  CHECK(first != streamed(loader));
  // Checkpoints rely on it.
  CHECK(Numbers(first.begin(), first.begin() + 6) == Numbers{7, 5, 14, 22, 8, 1});
}

TEST_CASE("ranks share a stream's steps, and all end together") {
  for (const std::int64_t count : {1, 11, 12, 13, 14, 40}) {
    CAPTURE(count);
    data::LoaderOptions options{
        .batch_size = 2, .shuffle = true, .seed = 5, .world_size = 3, .shuffle_buffer = 8};
    std::vector<Numbers> steps((count + 5) / 6);
    Numbers weights(steps.size());
    for (options.rank = 0; options.rank < 3; ++options.rank) {
      data::DataLoader loader(Counting{count, true}, options);
      std::size_t step = 0;
      for (const Variable& batch : loader) {
        CHECK(batch.numel() == std::max<std::int64_t>(loader.batch_samples(), 1));
        for (std::int64_t i = 0; i < loader.batch_samples(); ++i)
          steps.at(step).push_back(batch[i].item<double>());
        weights.at(step++) += loader.loss_weight();
      }
      CHECK(step == steps.size());
    }
    data::DataLoader alone(Counting{count, true},
                           {.batch_size = 6, .shuffle = true, .seed = 5, .shuffle_buffer = 8});
    std::vector<Numbers> expected;
    for (const Variable& batch : alone) expected.push_back(numbers(batch));
    CHECK(steps == expected);
    for (const double weight : weights) CHECK(weight == doctest::Approx(3));
  }
}

TEST_CASE("a position in a stream is refused where it would give other samples") {
  data::DataLoader loader(Counting{50}, {.batch_size = 20, .shuffle = true, .shuffle_buffer = 8});
  const StateDict at_start = loader.state_dict();
  (void)loader.begin();
  data::DataLoader unshuffled(Counting{50});
  CHECK_REFUSED(unshuffled.load_state_dict(loader.state_dict()), "a shuffle_buffer of 8");
  unshuffled.load_state_dict(at_start);
  data::DataLoader shorter(Counting{9}, {.shuffle = true, .shuffle_buffer = 8});
  shorter.load_state_dict(loader.state_dict());
  CHECK_REFUSED(shorter.begin(), "after 20 samples, but the stream ends after 9");
}

TEST_SUITE_BEGIN("threads");

TEST_CASE("a stream resumes bit for bit, with any workers and batch size") {
  const Counting stream{45, true};
  data::LoaderOptions options{.batch_size = 4, .shuffle = true, .seed = 3, .shuffle_buffer = 10};
  data::DataLoader unbroken(stream, options);
  const Numbers first = streamed(unbroken);
  const Numbers second = streamed(unbroken);

  options.num_workers = 3;
  data::DataLoader saved(stream, options);
  Numbers seen;
  for (const Variable& batch : saved) {
    for (const double sample : numbers(batch)) seen.push_back(sample);
    for (const int workers : {0, 2}) {
      data::DataLoader resumed(stream, {.batch_size = 4 + workers,
                                        .shuffle = true,
                                        .num_workers = workers,
                                        .shuffle_buffer = 10});
      resumed.load_state_dict(saved.state_dict());
      if (workers == 0) CHECK(resumed.resumes_at() == (std::ssize(seen) + 3) / 4);
      CHECK(streamed(resumed) == Numbers(first.begin() + std::ssize(seen), first.end()));
      CHECK(streamed(resumed) == second);
    }
  }
  CHECK(seen == first);
}

TEST_CASE("a stream's exception comes at its batch's turn, and a break stops its workers") {
  data::DataLoader loader(Counting{100, false, 22}, {.batch_size = 5, .num_workers = 3});
  int batches = 0;
  const auto run = [&] {
    for ([[maybe_unused]] const Variable& batch : loader) ++batches;
  };
  CHECK_THROWS_AS(run(), std::out_of_range);
  CHECK(batches == 4);

  data::DataLoader endless(Counting{-1, false, -2}, {.batch_size = 3, .num_workers = 2});
  CHECK(numbers(*endless.begin()) == counted(3));
}

TEST_SUITE_END();
