// Learns a vector for each word from the company that it keeps, and prints nearest neighbours. The
// model is skip-gram with negative sampling: from the product of two vectors, it must tell a word
// that stood near another from a few that were drawn at random.
//
// A batch looks up a small part of two tables. Their gradients are sparse, and RowwiseAdagrad keeps
// one number of state for each word.

#include <ember.hpp>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/text.hpp"
#include "support/wordnet.hpp"

using namespace ember;

namespace {

struct Settings {
  std::string data = example::wordnet::default_folder;
  std::string text;
  std::string words = "dog red wine violin doctor river france angry three iron";
  std::int64_t width = 64;
  std::int64_t window = 5;
  std::int64_t negatives = 5;
  std::int64_t min_count = 5;
  std::int64_t batch_size = 1024;
  int epochs = 5;
  double lr = 0.1;
  std::int64_t seed = 0;
  Device device;
};

// The data

using Ids = std::vector<std::int64_t>;

struct Corpus {
  std::vector<std::string> words;  ///< by id, the most frequent first
  Variable counts;                 ///< of each word
  std::vector<Ids> passages;
};

std::vector<std::string> lines_of(const Settings& settings) {
  if (!settings.text.empty()) return example::read_lines(settings.text);
  std::vector<std::string> lines;
  for (const auto& definition : example::wordnet::read(settings.data))
    lines.push_back(definition.text);
  return lines;
}

/// Leaves out punctuation and rare words, and cuts long lines into passages.
Corpus corpus_of(const std::vector<std::string>& lines, std::int64_t min_count) {
  std::unordered_map<std::string, std::int64_t> seen;
  for (const std::string& line : lines) {
    for (const std::string& word : example::words_of(line)) ++seen[word];
  }
  Corpus corpus;
  for (const auto& [word, count] : seen) {
    if (count >= min_count && std::ispunct(static_cast<unsigned char>(word[0])) == 0)
      corpus.words.push_back(word);
  }
  std::ranges::sort(corpus.words, {}, [&](const std::string& word) {
    return std::pair(-seen[word], std::string_view(word));
  });

  std::unordered_map<std::string, std::int64_t> id_of;
  Ids counts;
  for (const std::string& word : corpus.words) {
    id_of[word] = std::ssize(counts);
    counts.push_back(seen[word]);
  }
  corpus.counts = from_values(counts).to(DType::float64);

  constexpr std::size_t longest_passage = 100;
  for (const std::string& line : lines) {
    corpus.passages.emplace_back();
    for (const std::string& word : example::words_of(line)) {
      if (corpus.passages.back().size() == longest_passage) corpus.passages.emplace_back();
      if (const auto found = id_of.find(word); found != id_of.end())
        corpus.passages.back().push_back(found->second);
    }
  }
  std::erase_if(corpus.passages, [](const Ids& ids) { return ids.size() < 2; });
  return corpus;
}

/// Words, each with one that stood near it.
struct Pairs {
  Ids centres;
  Ids neighbours;
};

/// Keeps each word by its chance, and pairs it with those in a window of random size, so that the
/// nearest count most.
void add_pairs(const Ids& passage, const std::vector<double>& chances, std::int64_t window,
               Pairs& pairs) {
  const std::vector<double> draws = rand({passage.size()}).to_vector<double>();
  Ids kept;
  for (std::size_t i = 0; i < passage.size(); ++i) {
    if (draws[i] < chances[passage[i]]) kept.push_back(passage[i]);
  }
  const Ids reaches = randint(1, window + 1, {kept.size()}).to_vector<std::int64_t>();
  for (std::int64_t i = 0; i < std::ssize(kept); ++i) {
    for (std::int64_t j = i - std::min(i, reaches[i]); j < std::ssize(kept) && j - i <= reaches[i];
         ++j) {
      if (j == i) continue;
      pairs.centres.push_back(kept[i]);
      pairs.neighbours.push_back(kept[j]);
    }
  }
}

/// The pool that random words are drawn from. Rare words are more common in it than in the text.
Variable noise_of(const Corpus& corpus) {
  Ids pool;
  for (std::int64_t id = 0; const auto copies : pow(corpus.counts, 0.75).to_vector<std::int64_t>())
    pool.insert(pool.end(), copies, id++);
  return from_values(pool);
}

// The model

struct SkipGram : nn::Module {
  nn::Embedding& centres;
  nn::Embedding& contexts;

  SkipGram(std::int64_t words, std::int64_t width)
      : centres(child("centres", nn::Embedding(words, width, {.sparse = true}))),
        contexts(child("contexts", nn::Embedding(words, width, {.sparse = true}))) {
    const double bound = 0.5 / static_cast<double>(width);
    nn::init::uniform_(centres.weight, -bound, bound);
    nn::init::uniform_(contexts.weight, -bound, bound);
  }

  /// For `words` [batch], a logit for each of their `candidates` [batch, count].
  Variable operator()(const Variable& words, const Variable& candidates) const {
    return sum(centres(words).unsqueeze(1) * contexts(candidates), 2);
  }
};

// Training and looking around

/// Each word's first candidate is its real neighbour, and the others are drawn from `noise`.
Variable loss_of(const SkipGram& model, const Pairs& pairs, const Variable& noise,
                 const Settings& settings) {
  const std::int64_t negatives = settings.negatives;
  const std::int64_t count = std::ssize(pairs.centres);
  const Variable picks = randint(0, noise.size(0), {count * negatives});
  const Variable drawn = index_select(noise, 0, picks).reshape({count, negatives});
  const Variable candidates = cat({from_values(pairs.neighbours, {count, 1}), drawn}, 1);
  const Variable labels = cat({ones({count, 1}), zeros({count, negatives})}, 1);
  const Variable logits =
      model(from_values(pairs.centres).to(settings.device), candidates.to(settings.device));
  return binary_cross_entropy_with_logits(logits, labels.to(settings.device));
}

void train(SkipGram& model, const Corpus& corpus, const Settings& settings) {
  // Frequent words say little about their neighbours, so most of their occurrences are dropped.
  const double frequent = std::max(1e-4 * corpus.counts.sum().item<double>(), 100.0);
  const auto chances = sqrt(frequent / corpus.counts).to_vector<double>();
  const Variable noise = noise_of(corpus);
  optim::RowwiseAdagrad optimizer(model.parameters(), {.lr = settings.lr});

  for (int epoch = 1; epoch <= settings.epochs; ++epoch) {
    const Ids order = randperm(std::ssize(corpus.passages)).to_vector<std::int64_t>();
    data::Progress bar("epoch " + std::to_string(epoch), std::ssize(order));
    double total_loss = 0;
    std::int64_t steps = 0;
    Pairs pairs;
    for (const std::int64_t pick : order) {
      add_pairs(corpus.passages[pick], chances, settings.window, pairs);
      const std::int64_t wanted = pick == order.back() ? 1 : settings.batch_size;
      if (std::ssize(pairs.centres) >= wanted) {
        optimizer.zero_grad();
        const Variable loss = loss_of(model, pairs, noise, settings);
        loss.backward();
        optimizer.step();

        pairs = {};
        total_loss += loss.item<double>();
        bar.set("loss", total_loss / static_cast<double>(++steps));
      }
      bar.advance();
    }
  }
}

void print_neighbours(const SkipGram& model, const Corpus& corpus, const std::string& queries) {
  const NoGrad no_grad;
  const Variable directions = normalize(model.centres.weight);
  const std::int64_t shown = std::min<std::int64_t>(8, directions.size(0) - 1);
  std::printf("\n");
  for (const std::string& query : example::words_of(queries)) {
    std::printf("%-10s", query.c_str());
    const std::int64_t id = std::ranges::find(corpus.words, query) - corpus.words.begin();
    if (id == std::ssize(corpus.words)) {
      std::printf(" (not in the vocabulary; choose others with --words)\n");
      continue;
    }
    const Variable cosines = matmul(directions, directions[id]);
    cosines[id] = -2;  // a word is not its own neighbour
    for (const std::int64_t near : topk(cosines, shown).indices.to_vector<std::int64_t>())
      std::printf(" %s", corpus.words[near].c_str());
    std::printf("\n");
  }
}

void run(const Settings& settings) {
  const Corpus corpus = corpus_of(lines_of(settings), settings.min_count);
  if (corpus.words.size() < 2) {
    throw Error("the text has fewer than two words that occur " +
                std::to_string(settings.min_count) +
                " times; give a longer one, or lower --min-count");
  }
  if (corpus.passages.empty())
    throw Error("no line of the text has two words to pair; put a sentence or more on each");
  std::printf("training on %.0f words, %zu of them distinct\n", corpus.counts.sum().item<double>(),
              corpus.words.size());
  std::fflush(stdout);

  manual_seed(settings.seed);
  SkipGram model(std::ssize(corpus.words), settings.width);
  model.to(settings.device);
  train(model, corpus, settings);
  example::print_fingerprint(model);
  print_neighbours(model, corpus, settings.words);
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::CommandLine cli(
      "Learns word vectors from WordNet's definitions or from a text of yours, and prints "
      "the\nnearest neighbours of a few words.");
  cli.option("--data", settings.data,
             "The folder with WordNet's data.noun, data.verb, data.adj and data.adv");
  cli.option("--text", settings.text,
             "A UTF-8 file to learn from instead; a window ends with its line");
  cli.option("--words", settings.words, "The words whose neighbours are printed");
  cli.positive("--width", settings.width, "The length of each word's vector");
  cli.positive("--window", settings.window, "The furthest that two paired words stand apart");
  cli.positive("--negatives", settings.negatives, "The random words set against each pair");
  cli.positive("--min-count", settings.min_count, "Rarer words are left out");
  cli.positive("--batch-size", settings.batch_size, "The fewest pairs in a training step");
  cli.positive("--epochs", settings.epochs, "The passes over the text");
  cli.positive("--lr", settings.lr, "RowwiseAdagrad's learning rate");
  cli.option("--seed", settings.seed, "Seeds the initial weights and the sampling");
  cli.device(settings.device);
  cli.parse(argc, argv);
  return example::run([&] { run(settings); });
}
