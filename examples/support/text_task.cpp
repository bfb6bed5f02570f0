#include "text_task.hpp"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <utility>

#include "command_line.hpp"
#include "files.hpp"
#include "framework/core/error.hpp"
#include "framework/io/checkpoint.hpp"
#include "text.hpp"

namespace example {
namespace {

using namespace ember;

template <class Settings>
io::Parts stored_fields(Settings& s) {
  return {{"train", s.train},
          {"data", s.data},
          {"test", s.test},
          {"test_every", s.test_every},
          {"predict", s.predict},
          {"text_column", s.format.text_column},
          {"label_column", s.format.label_column},
          {"no_header", s.format.no_header},
          {"encoding", s.format.encoding},
          {"save", s.save},
          {"buckets", s.buckets},
          {"width", s.width},
          {"batch_size", s.batch_size},
          {"epochs", s.epochs},
          {"lr", s.lr},
          {"seed", s.seed},
          {"labels", s.labels},
          {"training_hash", s.training_hash}};
}

/// What the command line does not give stays as it is in `s`.
TextSettings parsed(int argc, const char* const* argv, TextSettings s) {
  CommandLine cli(
      "Learns to label texts, from their words and pairs of words. Without --train, it learns\n"
      "which of WordNet's 45 categories a definition belongs to.");
  cli.option("--train", s.train,
             "Labelled texts: CSV, TSV, JSON Lines, or fastText's __label__ lines");
  cli.option("--test", s.test, "Labelled texts to measure the accuracy on");
  cli.option("--test-every", s.test_every,
             "Without --test, hold out one in so many texts; 0 for none");
  cli.option("--predict", s.predict, "Texts to label: a table, or one on each line");
  cli.option("--text-column", s.format.text_column, "The column of a table that has the texts");
  cli.option("--label-column", s.format.label_column, "The column that has the labels");
  cli.flag("--no-header", s.format.no_header, "Tables have no header; columns are 1, 2, ...");
  cli.option("--encoding", s.format.encoding, "For files in neither Unicode nor Windows-1252");
  cli.option("--data", s.data, "The folder with WordNet's data.noun and its other data files");
  cli.option("--save", s.save, "Where to save the trained model");
  cli.option("--load", s.load, "A saved model, to use without training");
  cli.option("--checkpoint", s.checkpoint, "Where Ctrl-C saves the run");
  cli.flag("--resume", s.resume, "Go on from the checkpoint, with the options that it had");
  cli.option("--buckets", s.buckets,
             "The rows that features are hashed to; 0 suits it to the data");
  cli.positive("--width", s.width, "The length of each row");
  cli.option("--batch-size", s.batch_size, "The texts in a step; 0 suits it to the data");
  cli.option("--epochs", s.epochs, "The passes over the data; 0 is 3, or more over little data");
  cli.positive("--lr", s.lr, "Adagrad's learning rate");
  cli.option("--seed", s.seed, "Seeds the initial weights and the shuffling");
  cli.device(s.device);
  cli.parse(argc, argv);
  return s;
}

TextSettings stored_in(const std::string& path) {
  TextSettings stored;
  io::load_checkpoint({{"settings", stored}}, path, {.partial = true});
  return stored;
}

TextSettings settings_of(int argc, const char* const* argv) {
  TextSettings given = parsed(argc, argv, {});
  if (!given.resume && given.load.empty()) return given;

  TextSettings stored = stored_in(given.resume ? given.checkpoint : given.load);
  if (!given.load.empty()) {
    if (given.resume || !given.train.empty() || !given.save.empty())
      throw Error("--load trains nothing, so it goes with none of --train, --save and --resume");
    if (given.test.empty() && given.predict.empty())
      throw Error("--load needs something to do: give --predict FILE or --test FILE");
    // How the training files were saved says nothing about today's, except for the columns' names.
    if (stored.format.no_header) stored.format = {};
    stored.format.encoding = stored.train = stored.test = stored.predict = stored.save = "";
  }
  TextSettings settings = parsed(argc, argv, stored);
  for (const auto& [option, same] : {std::pair{"--buckets", settings.buckets == stored.buckets},
                                     {"--width", settings.width == stored.width},
                                     {"--lr", settings.lr == stored.lr},
                                     {"--seed", settings.seed == stored.seed}}) {
    if (!same) throw Error(std::string(option) + " differs from what the saved run had");
  }
  return settings;
}

void check_output(const std::string& path, const std::string& option, const TextSettings& s) {
  check_can_save(path);
  const auto is_output = [&](const std::string& input) {
    std::error_code missing;
    return std::filesystem::equivalent(path, input, missing);
  };
  if (is_output(s.train) || is_output(s.test) || is_output(s.predict))
    throw Error(option + " would overwrite the texts in " + path);
}

Documents read_wordnet(const std::string& folder) {
  Documents documents;
  for (wordnet::Definition& definition : wordnet::read(folder))
    documents.push_back(
        {std::move(definition.text), {wordnet::category_name(definition.category)}});
  return documents;
}

/// Little data gets a small table, and enough steps to learn from it.
void suit_to(const Documents& training, TextSettings& s) {
  std::uint64_t hash = 0;
  std::size_t bytes = 0;
  for (const Document& document : training) {
    hash = 31 * hash + hash_of(document.text);
    for (const std::string& label : document.labels) hash = 31 * hash + hash_of(label);
    bytes += document.text.size();
  }
  if (s.resume && hash != s.training_hash)
    throw Error("the training texts are not those that " + s.checkpoint + " was trained on");
  s.training_hash = hash;

  s.labels = Labels::names_in(training);
  if (s.labels.size() < 2) throw Error("there is nothing to learn: all texts have the same label");
  const std::int64_t count = std::ssize(training);
  if (count > 10 && std::ssize(s.labels) >= count)
    throw Error("no two texts have the same label. Does --label-column name the right column?");

  if (s.buckets == 0) s.buckets = std::bit_ceil(std::clamp<std::size_t>(bytes, 1 << 14, 1 << 20));
  if (s.batch_size == 0) s.batch_size = std::clamp<std::int64_t>(count / 400, 8, 256);
  if (s.epochs == 0) s.epochs = std::clamp<std::int64_t>(1000 / (count / s.batch_size + 1), 3, 25);
}

}  // namespace

StateDict TextSettings::state_dict() const { return io::pack(stored_fields(*this)); }

void TextSettings::load_state_dict(const StateDict& state) {
  io::unpack(stored_fields(*this), state);
}

TextTask read_text_task(int argc, const char* const* argv) {
  TextTask task{settings_of(argc, argv), {}, {}, {}};
  TextSettings& s = task.settings;
  if (s.test_every < 0 || s.test_every == 1)
    throw Error("--test-every: expected 0, or 2 or more, but got " + std::to_string(s.test_every));
  if (std::min({s.buckets, s.batch_size, s.epochs}) < 0)
    throw Error("--buckets, --batch-size and --epochs cannot be negative");
  if (!s.save.empty()) check_output(s.save, "--save", s);
  if (s.checkpoint != TextSettings().checkpoint) check_output(s.checkpoint, "--checkpoint", s);

  if (!s.test.empty()) task.testing = read_labelled(s.test, s.format);
  if (!s.predict.empty()) task.unlabelled = read_unlabelled(s.predict, s.format);
  if (s.load.empty()) {
    task.training = s.train.empty() ? read_wordnet(s.data) : read_labelled(s.train, s.format);
    if (s.test.empty()) task.testing = hold_out(task.training, s.test_every, !s.train.empty());
    suit_to(task.training, s);
  }
  return task;
}

}  // namespace example
