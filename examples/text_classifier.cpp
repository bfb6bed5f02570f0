// Learns which of WordNet's 45 categories a definition belongs to: "a domesticated carnivorous
// mammal" is a noun.animal. The model averages one vector per word and per pair of words, and a
// linear layer scores the categories.
//
// Its table has 67 million numbers, but a batch touches only a few thousand rows. With a sparse
// gradient, a training step costs only those.

#include <ember.hpp>

#include <algorithm>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/text.hpp"
#include "support/wordnet.hpp"

using namespace ember;
namespace wordnet = example::wordnet;

namespace {

struct Settings {
  std::string data = wordnet::default_folder;
  std::int64_t buckets = 1 << 20;
  std::int64_t width = 64;
  std::int64_t batch_size = 256;
  int epochs = 3;
  double lr = 0.1;
  std::int64_t seed = 0;
};

// The data

struct Sample {
  wordnet::Definition definition;
  std::vector<std::int64_t> ids;
};

/// Words and pairs of words are hashed to rows of the table, so no vocabulary is needed.
std::vector<std::int64_t> ids_of(const std::string& text, std::int64_t buckets) {
  const auto row = [&](const std::string& feature) {
    return static_cast<std::int64_t>(example::hash_of(feature) %
                                     static_cast<std::uint64_t>(buckets));
  };
  std::vector<std::int64_t> ids;
  std::string previous = "<start>";  // how a definition opens says much about it
  for (const std::string& word : example::words_of(text)) {
    ids.push_back(row(word));
    ids.push_back(row(previous.append(" ").append(word)));
    previous = word;
  }
  return ids;
}

/// Texts differ in length, so their ids stand end to end, and `offsets` says where each starts.
struct Batch {
  Variable ids;
  Variable offsets;
  Variable labels;
};

Batch batch_of(const std::vector<Sample>& samples, const Variable& picks) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> offsets;
  std::vector<std::int64_t> labels;
  for (const std::int64_t pick : picks.span<const std::int64_t>()) {
    const Sample& sample = samples[pick];
    offsets.push_back(std::ssize(ids));
    ids.insert(ids.end(), sample.ids.begin(), sample.ids.end());
    labels.push_back(sample.definition.category);
  }
  return {from_values(ids), from_values(offsets), from_values(labels)};
}

// The model

struct Classifier : nn::Module {
  // `child` registers a layer, so that `parameters()` finds its weights.
  nn::EmbeddingBag& features;
  nn::Linear& head;

  Classifier(std::int64_t buckets, std::int64_t width)
      : features(child("features",
                       nn::EmbeddingBag(buckets, width, {.mode = BagMode::mean, .sparse = true}))),
        head(child("head", nn::Linear(width, wordnet::category_count))) {
    const double bound = 1.0 / static_cast<double>(width);
    nn::init::uniform_(features.weight, -bound, bound);
  }

  /// A score for each text and category.
  Variable operator()(const Batch& batch) const { return head(features(batch.ids, batch.offsets)); }
};

// Training and testing

void train(Classifier& model, const std::vector<Sample>& samples, const Settings& settings) {
  optim::Adagrad optimizer(model.parameters(), {.lr = settings.lr});
  const std::int64_t count = std::ssize(samples);
  const std::int64_t batch_size = std::min(settings.batch_size, count);

  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    const Variable order = randperm(count);
    data::Progress bar("epoch " + std::to_string(epoch), (count + batch_size - 1) / batch_size);
    double total_loss = 0;
    for (std::int64_t start = 0, steps = 1; start < count; start += batch_size, ++steps) {
      const Batch batch = batch_of(samples, order.slice(0, start, start + batch_size));

      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(batch), batch.labels);
      loss.backward();
      optimizer.step();

      total_loss += loss.item<double>();
      bar.set("loss", total_loss / static_cast<double>(steps));
      bar.advance();
    }
  }
}

/// Prints a few predictions, and returns the share of all that are right.
double test(const Classifier& model, const std::vector<Sample>& samples) {
  const NoGrad no_grad;
  const Batch batch = batch_of(samples, arange(samples.size()));
  const Variable predicted = model(batch).argmax(1);

  std::printf("\n%-18s %-18s %s\n", "predicted", "actual", "definition");
  for (std::int64_t i = 0; i < std::ssize(samples); i += std::ssize(samples) / 8 + 1) {
    const auto& [text, category] = samples[i].definition;
    std::printf(
        "%-18s %-18s %.39s%s\n", wordnet::category_name(predicted[i].item<std::int64_t>()).c_str(),
        wordnet::category_name(category).c_str(), text.c_str(), text.size() > 39 ? "..." : "");
  }
  return (predicted == batch.labels).to(DType::float64).mean().item<double>();
}

/// One seed gives the same fingerprint with any number of threads.
std::uint64_t fingerprint(const nn::Module& model) {
  std::uint64_t hash = 0;
  for (const auto& [name, weights] : model.state_dict()) {
    const auto numbers = weights.span<const float>();
    hash ^= example::hash_of(
        {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)});
  }
  return hash;
}

void run(const Settings& settings) {
  std::vector<Sample> training;
  std::vector<Sample> held_out;
  for (const wordnet::Definition& definition : wordnet::read(settings.data)) {
    const bool is_tenth = (training.size() + held_out.size()) % 10 == 9;
    (is_tenth ? held_out : training)
        .push_back({definition, ids_of(definition.text, settings.buckets)});
  }
  if (held_out.empty()) throw Error("there are too few definitions to hold out every tenth");
  std::printf("training on %zu definitions, testing on %zu\n", training.size(), held_out.size());
  std::fflush(stdout);

  manual_seed(settings.seed);
  Classifier model(settings.buckets, settings.width);
  train(model, training, settings);
  const double accuracy = test(model, held_out);
  std::printf("\nfingerprint of the weights: %016" PRIx64 "\n", fingerprint(model));
  std::printf("test accuracy: %.4f\n", accuracy);
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Learns which of WordNet's 45 categories a definition belongs to, from its words and "
      "pairs\nof words, and tests on every tenth definition.");
  cli.option("--data", settings.data,
             "The folder with WordNet's data.noun, data.verb, data.adj and data.adv");
  cli.positive("--buckets", settings.buckets, "The rows of the table that features are hashed to");
  cli.positive("--width", settings.width, "The length of each row");
  cli.positive("--batch-size", settings.batch_size, "The definitions in a training step");
  cli.positive("--epochs", settings.epochs, "The passes over the training data");
  cli.positive("--lr", settings.lr, "Adagrad's learning rate");
  cli.option("--seed", settings.seed, "Seeds the initial weights and the shuffling");
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
