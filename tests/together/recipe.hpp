#pragma once

// What a random training run does. All of it follows from a seed.

#include <array>
#include <bitset>
#include <cstdint>
#include <ember.hpp>
#include <random>
#include <string>
#include <vector>

namespace ember::test {

enum class Feature : std::uint8_t {
  autocast,
  compile,
  checkpoint,
  sparse,
  deferred,  ///< nobody reads a sparse gradient before the step
  collection,
  accumulation,
  clipping,
  own_optimizer,
  resume,
  ranks,
  shards,
};
inline constexpr std::array feature_names{"autocast",      "compile",    "checkpoint",   "sparse",
                                          "deferred",      "collection", "accumulation", "clipping",
                                          "own_optimizer", "resume",     "ranks",        "shards"};

struct Features : std::bitset<feature_names.size()> {
  [[nodiscard]] bool has(Feature feature) const { return test(static_cast<std::size_t>(feature)); }
  void put(Feature feature, bool on) { set(static_cast<std::size_t>(feature), on); }
  void note(Feature feature, bool seen) { put(feature, has(feature) || seen); }

  [[nodiscard]] std::string names() const {
    std::string all;
    for (std::size_t i = 0; i < size(); ++i) {
      if (test(i)) all += std::string(" ") + feature_names[i];
    }
    return all;
  }
};

enum class Algorithm : std::uint8_t { sgd, adagrad, adamw };

struct Recipe : Features {
  /// Enough for a replay on one side of a resume or the other.
  static constexpr std::int64_t steps = 14;

  Recipe(std::uint64_t its_seed, int rank_count) : seed(its_seed), ranks(rank_count) {
    // The standard fixes the engine's numbers, but not those of its distributions.
    std::mt19937_64 engine(seed);
    const auto between = [&](int low, int high) {
      return low + static_cast<int>(engine() % static_cast<std::uint64_t>(high - low + 1));
    };
    const auto coin = [&] { return between(0, 1) == 1; };

    using enum Feature;
    for (std::size_t i = 0; i < size(); ++i) set(i, between(0, 4) < 3);
    put(Feature::ranks, rank_count > 1);
    put(shards, has(shards) && has(collection) && rank_count > 1);
    note(sparse, has(collection));
    put(deferred, has(deferred) && has(sparse));

    batch = between(12, 40);
    hidden = between(8, 70);
    passes = has(accumulation) ? between(2, 5) : 1;
    // Where bfloat16 tips a near tie, a maximum's gradient goes to another row altogether.
    const std::array modes{BagMode::sum, BagMode::mean, BagMode::max};
    for (nn::EmbeddingBagConfig& table : tables) {
      table.num_embeddings = between(10, 300);
      table.embedding_dim = between(3, 20);
      table.options.mode = modes[between(0, has(autocast) ? 1 : 2)];
      if (coin()) table.options.padding_idx = 0;
    }
    algorithm = static_cast<Algorithm>(between(0, 2));
    resumes_at = between(1, steps - 1);
    rolls_back = coin();
    keeps_zeros = coin();
    autocasts_whole_loop = coin();
    checkpoints_lookup = coin();
    compiles_whole_step = coin() && rank_count == 1 && has(deferred) == has(sparse);
    synchronizes = between(0, 3) > 0;
  }

  /// Without the features that promise to change no bit.
  [[nodiscard]] Recipe exact_equal() const {
    using enum Feature;
    Recipe other = *this;
    for (const Feature feature : {compile, checkpoint, deferred, resume}) other.put(feature, false);
    other.put(collection, has(shards));
    other.autocasts_whole_loop = other.compiles_whole_step = false;
    return other;
  }

  /// The same mathematics with no feature at all.
  [[nodiscard]] Recipe plain() const {
    Recipe other = exact_equal();
    other.reset();
    other.clips_by_hand = has(Feature::clipping);
    return other;
  }

  std::uint64_t seed;
  int ranks;
  std::int64_t batch = 0;  ///< of one pass on one rank
  std::int64_t hidden = 0;
  int passes = 1;
  std::vector<nn::EmbeddingBagConfig> tables = {{"first"}, {"second"}};
  Algorithm algorithm = Algorithm::sgd;
  std::int64_t resumes_at = 0;
  bool rolls_back = false;   ///< the checkpoint is loaded into objects that have gone further
  bool keeps_zeros = false;  ///< in `zero_grad`
  bool autocasts_whole_loop = false;
  bool checkpoints_lookup = false;
  bool compiles_whole_step = false;  ///< or else a pass and the update, each by itself
  bool synchronizes = false;         ///< after the passes, or else in the last backward
  bool clips_by_hand = false;
};

}  // namespace ember::test
