// Random training runs that mix the features. Each is held against two eager runs: bit for bit
// against one without the features that promise the same bits, and within rounding against one with
// no feature at all. EMBER_TEST_SEEDS=FIRST-LAST names other seeds than the usual.

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "tests/data/files.hpp"
#include "tests/support/warnings.hpp"
#include "tests/together/trainer.hpp"

using namespace ember;
using namespace ember::test;

namespace {

struct Outcome {
  Variables start;
  Variables weights;
  std::vector<std::int64_t> first_rows;  ///< of each weight, in the whole of it
  Variables others;  ///< each step's losses and norm, and the last gradients, buffers and moments
  Features seen;
  std::size_t warnings = 0;
};

Outcome outcome_of(const Recipe& recipe, distributed::ProcessGroup& group) {
  const Warnings warnings;
  Outcome outcome;
  Features& seen = outcome.seen;
  std::optional<Autocast> mixed;
  if (recipe.has(Feature::autocast) && recipe.autocasts_whole_loop) mixed.emplace();

  manual_seed(recipe.seed);
  auto trainer = std::make_unique<Trainer>(recipe, group, seen);
  for (const Variable& weight : trainer->weights) outcome.start.push_back(weight.detach().clone());
  for (std::int64_t step = 0; step < Recipe::steps; ++step) {
    if (recipe.has(Feature::resume) && step == recipe.resumes_at) {
      const Folder folder;
      distributed::save_checkpoint(trainer->parts(), folder / "run", group);
      if (!recipe.rolls_back) {
        trainer.reset();
        trainer = std::make_unique<Trainer>(recipe, group, seen);
      }
      for (int lost = 0; recipe.rolls_back && lost < 3; ++lost) trainer->train(step + lost);
      const Numbers before = numbers(trainer->weights.back());
      distributed::load_checkpoint(trainer->parts(), folder / "run", group);
      seen.note(Feature::resume, numbers(trainer->weights.back()) != before);
    }
    const Variables results = trainer->train(step);
    seen.note(Feature::accumulation, results.size() > 2);
    for (const Variable& result : results) outcome.others.push_back(result.detach());
  }

  for (std::size_t i = 0; i < trainer->weights.size(); ++i) {
    const Variable& weight = trainer->weights[i];
    outcome.weights.push_back(weight.detach());
    outcome.first_rows.push_back(trainer->model.first_row(i, group.rank()));
    outcome.others.push_back(weight.grad());
    seen.note(Feature::sparse, weight.grad().is_sparse());
    seen.note(Feature::shards,
              i < recipe.tables.size() && weight.size(0) < recipe.tables[i].num_embeddings);
  }
  for (const Variable& buffer : trainer->model.buffers()) outcome.others.push_back(buffer);
  for (const auto& [key, state] : trainer->optimizer->state_dict()) outcome.others.push_back(state);
  seen.note(Feature::collection,
            trainer->model.state_dict().contains("tables.embedding_bags.first.weight"));
  seen.note(Feature::own_optimizer,
            dynamic_cast<optim::CustomOptimizer*>(trainer->optimizer.get()) != nullptr);
  outcome.warnings = warnings.count();
  return outcome;
}

void check_same_bits(const Variables& actual, const Variables& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("value ", i, " of ", actual.size());
    const CloseReport report = check_close(actual[i], expected[i], {.rtol = 0, .atol = 0});
    CHECK_MESSAGE(report.passed(), report.message);
    if (!report) return;
  }
}

/// An error in a gradient shows as that share of the way that its weight has moved. Some sixteen
/// operations lie between a weight and its gradient, and each may err by a unit roundoff. In
/// float32 the order of sums that cancel counts too. Each step also rounds the weight itself.
void check_within_rounding(const Outcome& actual, const Outcome& plain, bool is_mixed) {
  const double share = is_mixed ? 16 * 0x1p-8 : 256 * 0x1p-24;
  const auto length = [](const Variable& x) { return vector_norm(x).item<double>(); };
  for (std::size_t i = 0; i < actual.weights.size(); ++i) {
    INFO("weight ", i);
    const Variable& whole = plain.weights[i];
    const double moved = length(whole - plain.start[i]);
    const double allowed = share * moved + Recipe::steps * 0x1p-24 * length(whole);
    const Variable& own = actual.weights[i];
    const double error = length(own - whole.narrow(0, actual.first_rows[i], own.size(0)));
    CHECK(error <= allowed);
    CHECK(allowed < 0.1 * moved);
  }
}

/// Runs the recipe and its two equals, and returns the features that it exercised.
Features check_run(const Recipe& recipe, distributed::ProcessGroup& group) {
  INFO("seed ", recipe.seed, ":", recipe.names());
  const Outcome mixed = outcome_of(recipe, group);
  const Outcome exact = outcome_of(recipe.exact_equal(), group);
  check_same_bits(mixed.weights, exact.weights);
  check_same_bits(mixed.others, exact.others);
  check_within_rounding(mixed, outcome_of(recipe.plain(), group), recipe.has(Feature::autocast));

  // A call runs eagerly, with a warning, if it exchanges data or meets a sparse gradient that has
  // been built. That happens when it is read or exchanged, or has a fifth pass waiting.
  const bool is_shared = recipe.has(Feature::ranks);
  const bool always_exchanges =
      recipe.has(Feature::shards) || (is_shared && recipe.passes == 1 && !recipe.synchronizes);
  const bool is_built =
      recipe.has(Feature::sparse) && (!recipe.has(Feature::deferred) || recipe.passes > 4);
  Features expected = recipe;
  if (always_exchanges || is_built) {
    for (const Feature feature : {Feature::compile, Feature::deferred})
      expected.put(feature, recipe.has(feature) && mixed.seen.has(feature));
  }
  CHECK(mixed.seen.names() == expected.names());
  if (!recipe.has(Feature::compile) || !(is_shared || is_built)) CHECK(mixed.warnings == 0);
  return mixed.seen;
}

}  // namespace

TEST_CASE("features that are mixed at random train as the plain eager run does") {
  distributed::ProcessGroup group;
  if (const char* const seeds = std::getenv("EMBER_TEST_SEEDS")) {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    char dash = 0;
    std::istringstream text(seeds);
    const bool is_range = text >> first >> dash >> last && dash == '-' && first <= last;
    REQUIRE_MESSAGE(is_range, "EMBER_TEST_SEEDS must be a range such as 100-199");
    for (std::uint64_t seed = first; seed <= last; ++seed) check_run({seed, group.size()}, group);
    return;
  }

  std::vector<Features> exercised;
  for (std::uint64_t seed = 0; seed < 40; ++seed)
    exercised.push_back(check_run({seed, group.size()}, group));
  const std::size_t count =
      group.size() > 1 ? feature_names.size() : static_cast<std::size_t>(Feature::ranks);
  for (std::size_t a = 0; a < count; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const auto has_both = [&](const Features& seen) { return seen[a] && seen[b]; };
      CHECK_MESSAGE(group.any(std::ranges::any_of(exercised, has_both)), "no run exercised both ",
                    std::string(feature_names[a]), " and ", std::string(feature_names[b]));
    }
  }
}
