// Predicts whether a visitor will click on an advert, from three bags of ids: the items that the
// visitor has seen, the advert's tags, and the features of the page.
//
// The click log is generated, so the truth is known. Items and tags have hidden tastes, a click is
// likely where a history's taste matches an advert's, and each feature of a page adds a little. The
// model sees only ids and clicks. It has recovered that structure when it ranks new impressions
// nearly as well as their true probabilities do.
//
// With --train or --load it works on a log of your own instead: see click_log/.

#include <ember.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "click_log/task.hpp"
#include "support/command_line.hpp"
#include "support/fingerprint.hpp"

using namespace ember;

namespace {

struct Settings : example::click_log::Training {
  std::int64_t items = 5000;
  std::int64_t tags = 500;
  std::int64_t steps = 1500;
  double require = 0;
};

constexpr std::int64_t page_features = 200;

// The data

/// Bags differ in length, so their ids stand end to end, and `offsets` says where each starts.
struct Bags {
  Variable ids;
  Variable offsets;

  [[nodiscard]] Bags to(Device device) const { return {ids.to(device), offsets.to(device)}; }
};

/// Bags of 1 to `longest` ids below `limit`. Small ids are the popular ones.
Bags random_bags(std::int64_t count, std::int64_t longest, std::int64_t limit) {
  const auto lengths = randint(1, longest + 1, {count}).to_vector<std::int64_t>();
  std::vector<std::int64_t> offsets(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), std::int64_t{0});
  const Variable draws = rand({offsets.back() + lengths.back()}, {.dtype = DType::float64});
  return {(pow(draws, 3) * limit).to(DType::int64), from_values(offsets)};
}

struct Impressions {
  Bags history;
  Bags tags;
  Bags page;
  Variable chances = {};  ///< the true probabilities of a click
  Variable clicks = {};

  [[nodiscard]] Impressions to(Device device) const {
    return {history.to(device), tags.to(device), page.to(device), chances.to(device),
            clicks.to(device)};
  }
};

/// The structure that is planted in the log.
class World {
 public:
  explicit World(const Settings& settings)
      : item_tastes_(randn({settings.items, taste_width})),
        tag_tastes_(randn({settings.tags, taste_width})),
        page_effects_(0.2 * randn({page_features, 1})) {}

  [[nodiscard]] Impressions draw(std::int64_t count) const {
    Impressions log{random_bags(count, 12, item_tastes_.size(0)),
                    random_bags(count, 4, tag_tastes_.size(0)),
                    random_bags(count, 3, page_features)};
    const Variable visitor = embedding_bag(log.history.ids, item_tastes_, log.history.offsets);
    const Variable advert = embedding_bag(log.tags.ids, tag_tastes_, log.tags.offsets);
    const Variable page =
        embedding_bag(log.page.ids, page_effects_, log.page.offsets, {.mode = BagMode::sum});
    log.chances = sigmoid(3 * sum(visitor * advert, 1) + page.squeeze(1) - 1.5);
    log.clicks = (rand({count}) < log.chances).to(DType::float32);
    return log;
  }

 private:
  static constexpr std::int64_t taste_width = 4;

  Variable item_tastes_;
  Variable tag_tastes_;
  Variable page_effects_;
};

// The model

nn::EmbeddingBag table(std::int64_t rows, std::int64_t width, BagMode mode) {
  nn::EmbeddingBag bag(rows, width, {.mode = mode, .sparse = true});
  nn::init::normal_(bag.weight, 0, 0.05);
  return bag;
}

struct Recommender : nn::Module {
  nn::EmbeddingBag& history;
  nn::EmbeddingBag& tags;
  nn::EmbeddingBag& page;
  nn::Sequential& mlp;

  explicit Recommender(const Settings& settings)
      : history(child("history", table(settings.items, settings.width, BagMode::mean))),
        tags(child("tags", table(settings.tags, settings.width, BagMode::mean))),
        page(child("page", table(page_features, settings.width, BagMode::sum))),
        mlp(child("mlp", nn::Sequential(nn::Linear(4 * settings.width, 32), nn::ReLU(),
                                        nn::Linear(32, 1)))) {}

  /// The logit of a click. An MLP is slow to learn products, so it is given one.
  Variable operator()(const Impressions& log) const {
    const Variable visitor = history(log.history.ids, log.history.offsets);
    const Variable advert = tags(log.tags.ids, log.tags.offsets);
    const Variable place = page(log.page.ids, log.page.offsets);
    return mlp(cat({visitor, advert, visitor * advert, place}, 1)).squeeze(1);
  }
};

// Training and testing

/// One pass over the log: every batch is new.
void train(Recommender& model, const World& world, const Settings& settings) {
  // One optimizer takes the tables' sparse gradients and the MLP's dense ones.
  optim::Adagrad optimizer(model.parameters(), {.lr = settings.lr});
  data::Progress bar("training", settings.steps);
  double recent_loss = 0;
  for (std::int64_t step = 1; step <= settings.steps; ++step) {
    const Impressions batch = world.draw(settings.batch_size).to(settings.device);

    optimizer.zero_grad();
    const Variable loss = binary_cross_entropy_with_logits(model(batch), batch.clicks);
    loss.backward();
    optim::clip_grad_norm(model.parameters(), 1);
    optimizer.step();

    recent_loss += (loss.item<double>() - recent_loss) / std::min(static_cast<double>(step), 100.0);
    bar.set("loss", recent_loss);
    bar.advance();
  }
}

double auc(const Variable& logits, const Variable& clicks) {
  if (any(isnan(logits)).item<bool>()) throw Error("training has diverged; lower --lr");
  data::Auc area;
  area.add(logits, clicks);
  return area.value();
}

void run(const Settings& settings) {
  manual_seed(settings.seed);
  const World world(settings);
  const Impressions held_out = world.draw(50'000).to(settings.device);
  Recommender model(settings);
  model.to(settings.device);
  train(model, world, settings);
  example::print_fingerprint(model);

  const NoGrad no_grad;
  const double reached = auc(model(held_out), held_out.clicks);
  const double best = auc(log(held_out.chances / (1 - held_out.chances)), held_out.clicks);
  const double recovered = (reached - 0.5) / (best - 0.5);
  std::printf("\ntest AUC:          %.4f\n", reached);
  std::printf("best possible AUC: %.4f\n", best);
  std::printf("recovered:         %.3f of the way from guessing to the best\n", recovered);
  if (settings.require > 0 && recovered < settings.require)
    throw Error("the model recovered less than --require asks for");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Learns to predict clicks from a generated log, and compares its AUC on new "
      "impressions\nwith that of their true probabilities. With --train it learns from your own "
      "log.");
  cli.positive("--items", settings.items, "The items that a visitor may have seen");
  cli.positive("--tags", settings.tags, "The tags that an advert may have");
  cli.positive("--width", settings.width, "The length of each row of the tables");
  cli.positive("--batch-size", settings.batch_size, "The impressions in a training step");
  cli.positive("--steps", settings.steps, "The training steps");
  cli.positive("--lr", settings.lr, "Adagrad's learning rate");
  cli.option("--require", settings.require, "Fail unless this share, from 0 to 1, is recovered");
  cli.option("--seed", settings.seed, "Seeds the log and the initial weights");
  cli.device(settings.device);
  example::click_log::Task own_log;
  own_log.add_options(cli);
  cli.parse(argc, argv);
  return example::run([&] { own_log.is_asked_for(cli) ? own_log.run(settings) : run(settings); });
}
