// Learns to label texts: your own with --train, or else WordNet's definitions, where "a
// domesticated carnivorous mammal" is a noun.animal. The model averages one vector per word and per
// pair of words, and a linear layer scores the labels.
//
// For WordNet its table has 67 million numbers, but a batch touches only a few thousand rows. With
// a sparse gradient, a training step costs only those, and under `mpirun` only those travel.

#include <ember.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/interruption.hpp"
#include "support/text.hpp"
#include "support/text_task.hpp"

using namespace ember;
using example::Documents;
using Settings = example::TextSettings;

namespace {

// The data

struct Sample {
  std::vector<std::int64_t> ids;
  std::int64_t label = 0;
};

/// Words and pairs of words are hashed to rows of the table, so no vocabulary is needed.
std::vector<std::int64_t> ids_of(const std::string& text, std::int64_t buckets) {
  const auto row = [&](const std::string& feature) {
    return static_cast<std::int64_t>(example::hash_of(feature) %
                                     static_cast<std::uint64_t>(buckets));
  };
  std::vector<std::int64_t> ids;
  std::string previous = "<start>";  // how a text opens says much about it
  for (const std::string& word : example::words_of(text)) {
    ids.push_back(row(word));
    ids.push_back(row(previous.append(" ").append(word)));
    previous = word;
  }
  return ids;
}

std::vector<Sample> samples_of(const Documents& documents, const Settings& settings) {
  const example::Labels labels(settings.labels);
  std::vector<Sample> samples;
  for (const example::Document& document : documents) {
    for (const std::string& label : document.labels)
      samples.push_back({ids_of(document.text, settings.buckets), labels.number(label)});
  }
  return samples;
}

/// Texts differ in length, so their ids stand end to end, and offsets say where each starts.
struct Batch {
  data::Bags texts;
  Variable labels;
};

Batch batch_of(const std::vector<Sample>& samples) {
  return {data::collate_bags(samples, &Sample::ids), data::collate(samples, &Sample::label)};
}

// The model

struct Classifier : nn::Module {
  // `child` registers a layer, so that `parameters()` finds its weights.
  nn::EmbeddingBag& features;
  nn::Linear& head;

  Classifier(std::int64_t buckets, std::int64_t width, std::int64_t labels)
      : features(child("features",
                       nn::EmbeddingBag(buckets, width, {.mode = BagMode::mean, .sparse = true}))),
        head(child("head", nn::Linear(width, labels))) {
    const double bound = 1.0 / static_cast<double>(width);
    nn::init::uniform_(features.weight, -bound, bound);
  }

  /// A score for each text and label.
  Variable operator()(const data::Bags& texts) const {
    const Device device = head.weight.device();
    return head(features(texts.ids.to(device), texts.offsets.to(device)));
  }
};

// Training

void train(Classifier& model, const Documents& documents, const Settings& settings,
           const example::Interruption& ctrl_c, distributed::ProcessGroup& group) {
  const distributed::DataParallel parallel(model, group);
  const std::int64_t share = (settings.batch_size - 1) / group.size() + 1;
  data::DataLoader loader(samples_of(documents, settings),
                          group.shard({.batch_size = share, .shuffle = true}), batch_of);
  optim::Adagrad optimizer(model.parameters(), {.lr = settings.lr});
  data::Metrics metrics;

  // With these, a resumed run ends with the same bits as an unbroken one.
  io::Parts run = {
      {"model", model}, {"optimizer", optimizer}, {"loader", loader}, {"metrics", metrics}};
  if (settings.resume)
    distributed::load_checkpoint(run, settings.checkpoint, group, {.partial = true});
  run.emplace_back("settings", settings);

  while (loader.epoch() < settings.epochs) {
    data::Progress bar("epoch " + std::to_string(loader.epoch() + 1), loader.size(),
                       {.initial = loader.resumes_at(), .disable = group.rank() != 0});
    for (const auto& [texts, labels] : loader) {
      const std::int64_t sent = group.bytes_sent();
      optimizer.zero_grad();
      const Variable loss = cross_entropy(model(texts), labels.to(settings.device));
      (loss * loader.loss_weight()).backward();
      optimizer.step();

      if (!isfinite(loss).item<bool>()) throw Error("the loss has diverged; try a lower --lr");
      metrics.add("loss", loss.item<double>(), loader.batch_samples());
      if (group.size() > 1) metrics.add("kB/step", 1e-3 * (group.bytes_sent() - sent));
      metrics = group.all_reduce(metrics);
      bar.set(metrics.means());
      bar.advance();
      if (group.any(ctrl_c.came())) {
        bar.finish();
        distributed::save_checkpoint(run, settings.checkpoint, group);
        if (group.rank() == 0)
          std::fprintf(stderr, "saved %s; --resume goes on from it\n", settings.checkpoint.c_str());
        ctrl_c.exit();
      }
    }
    metrics.reset();
    // mpirun leaves a rank only a second after Ctrl-C, and none after another's death.
    if (group.size() > 1 && loader.epoch() < settings.epochs)
      distributed::save_checkpoint(run, settings.checkpoint, group);
  }
}

// Using the model

struct Prediction {
  std::int64_t label;
  double probability;
};

std::vector<Prediction> predict(const Classifier& model, const Documents& documents,
                                const Settings& settings) {
  const NoGrad no_grad;
  data::DataLoader loader(documents, {.batch_size = 1024}, [&](const Documents& some) {
    return data::collate_bags(some,
                              [&](const auto& d) { return ids_of(d.text, settings.buckets); });
  });
  std::vector<Prediction> predictions;
  for (const data::Bags& texts : loader) {
    const auto [probabilities, labels] = max(softmax(model(texts), 1).to(Device::cpu()), 1);
    for (std::int64_t i = 0; i < labels.numel(); ++i)
      predictions.push_back({labels[i].item<std::int64_t>(), probabilities[i].item<double>()});
  }
  return predictions;
}

/// Prints a few predictions, and the share of all that are among their text's labels.
void test(const Classifier& model, const Documents& documents, const Settings& settings,
          std::FILE* report) {
  const std::vector<Prediction> predictions = predict(model, documents, settings);
  const example::Labels numbers(settings.labels);
  double right = 0;
  std::size_t unknown = 0;
  std::fprintf(report, "\n%-18s %-18s %s\n", "predicted", "actual", "text");
  for (std::size_t i = 0; i < documents.size(); ++i) {
    const auto& [text, labels] = documents[i];
    right += std::ranges::count(labels, predictions[i].label, [&](const std::string& label) {
               return numbers.number(label);
             }) > 0;
    unknown +=
        std::ranges::all_of(labels, [&](const auto& label) { return numbers.number(label) < 0; });
    if (i % (documents.size() / 8 + 1) == 0) {
      std::fprintf(report, "%-18s %-18s %s\n", settings.labels[predictions[i].label].c_str(),
                   labels.front().c_str(), example::one_line(text, 39).c_str());
    }
  }
  if (unknown > 0)
    std::fprintf(stderr, "%zu test texts count as wrong: the model has none of their labels\n",
                 unknown);
  std::fprintf(report, "\ntest accuracy: %.4f\n", right / static_cast<double>(documents.size()));
}

void run(example::TextTask task) {
  distributed::ProcessGroup group;
  const bool leads = group.rank() == 0;  // the other ranks only help to train
  if (!leads && !task.settings.load.empty()) return;
  if (task.settings.device.is_cuda() && group.size() > 1) task.settings.device = group.gpu();
  const auto& [settings, training, testing, unlabelled] = task;
  std::FILE* report = unlabelled.empty() ? stdout : stderr;  // predictions get stdout to themselves

  manual_seed(settings.seed);
  Classifier model(settings.buckets, settings.width, std::ssize(settings.labels));
  model.to(settings.device);
  const auto save = [&] {
    if (!task.settings.save.empty())
      io::save_checkpoint({{"model", model}, {"settings", task.settings}}, task.settings.save);
  };
  if (!settings.load.empty()) {
    io::load_checkpoint({{"model", model}}, settings.load, {.partial = true});
    save();
  } else {
    if (leads)
      std::fprintf(report, "training on %zu texts with %zu labels, testing on %zu\n",
                   training.size(), settings.labels.size(), testing.size());
    std::fflush(report);
    const example::Interruption ctrl_c;
    train(model, training, settings, ctrl_c, group);
    if (!leads) return;
    save();
    if (ctrl_c.came()) ctrl_c.exit();
    example::print_fingerprint(model, report);
  }

  if (!testing.empty()) test(model, testing, settings, report);
  const std::vector<Prediction> predictions = predict(model, unlabelled, settings);
  for (std::size_t i = 0; i < unlabelled.size(); ++i) {
    std::printf("%s\t%.4f\t%s\n", example::tsv_cell(settings.labels[predictions[i].label]).c_str(),
                predictions[i].probability, example::tsv_cell(unlabelled[i].text).c_str());
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run([&] { run(example::read_text_task(argc, argv)); });
}
