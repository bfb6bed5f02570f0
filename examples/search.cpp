// Finds the texts that are nearest in meaning to a query. An encoder, in models/encoder.hpp, turns
// each text into a vector, and the nearest vectors win:
//
//     scripts/fetch-model sentence-transformers/all-MiniLM-L6-v2 minilm
//     search --model minilm --texts notes.txt --query "Where did I leave the keys?"
//
// With --pairs it first learns which texts answer which queries.

#include <ember.hpp>

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "models/encoder.hpp"
#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/interruption.hpp"
#include "support/search_task.hpp"
#include "support/text.hpp"
#include "support/vector_index.hpp"

using namespace ember;
using example::Encoder;
using example::Ids;
using example::Texts;
using Settings = example::SearchSettings;

namespace {

// Embedding

Encoder load_encoder(const Settings& settings) {
  Encoder encoder = Encoder::load(settings.model);
  if (!encoder.settings.has_modules) {
    std::fprintf(stderr, "%s has no modules.json, so a text's vector is the mean of its tokens'\n",
                 settings.model.c_str());
  }
  if (settings.max_length != 0) {
    const std::int64_t least = std::ssize(encoder.tokenizer.encode("")) + 1;
    const std::int64_t most = encoder.model.network.config().context();
    if (settings.max_length < least || settings.max_length > most) {
      throw Error("--max-length: expected " + std::to_string(least) + " to " +
                  std::to_string(most) + ", but got " + std::to_string(settings.max_length));
    }
    encoder.settings.max_length = settings.max_length;
  }
  if (!settings.query_prompt.empty()) encoder.settings.prompts["query"] = settings.query_prompt;
  if (!settings.text_prompt.empty()) encoder.settings.prompts["document"] = settings.text_prompt;
  encoder.model.network.to(settings.device, settings.dtype);
  return encoder;
}

/// It says on standard error how many are too long. `source` is where they came from.
std::vector<Ids> tokenize(const Encoder& encoder, const std::string& prompt, const Texts& texts,
                          const std::string& source) {
  std::vector<example::TokenizedText> tokenized(texts.size());
  parallel_for(std::ssize(texts), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i)
      tokenized[i] = encoder.tokenize(prompt + texts[i].text);
  });
  std::vector<Ids> ids;
  std::vector<std::int64_t> cut;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    ids.push_back(std::move(tokenized[i].ids));
    if (tokenized[i].truncated) cut.push_back(texts[i].line);
  }
  if (!cut.empty()) {
    std::fprintf(
        stderr, "%s: reading only the first %" PRId64 " tokens of %zu, first on line %" PRId64 "\n",
        source.c_str(), encoder.settings.max_length, cut.size(), cut.front());
  }
  return ids;
}

Variable embed(const Encoder& encoder, const std::vector<Ids>& texts, bool shows_progress = false) {
  const NoGrad no_grad;
  data::Progress bar("embedding", std::ssize(texts), {.disable = !shows_progress});
  const Variable vectors = encoder(texts, [&](std::int64_t count) { bar.advance(count); });
  if (!all(isfinite(vectors)).item<bool>()) throw Error("the model's vectors are not finite");
  return vectors;
}

/// All that a vector depends on, besides its tokens.
std::string identity_of(const Encoder& encoder, DType dtype) {
  std::string identity = std::to_string(example::fingerprint_of(encoder.model.network)) + ' ' +
                         to_string(dtype) + (encoder.settings.normalize ? " normalized" : "");
  for (const example::Pooling mode : encoder.settings.pooling)
    identity += ' ' + std::to_string(static_cast<int>(mode));
  return identity;
}

// Fine-tuning

/// A query and a text that answers it, by their numbers among the distinct ones.
struct Pair {
  std::int64_t query;
  std::int64_t text;
};

struct Pairs {
  std::vector<Ids> queries;
  std::vector<Ids> texts;
  std::vector<Pair> training;
  std::vector<Pair> held_out;  ///< none of their queries is trained on
};

Pairs pairs_of(const example::SearchTask& task, const Encoder& encoder) {
  const Settings& settings = task.settings;
  const auto numbered = [&](const std::string& prompt, const Texts& texts, std::vector<Ids>& kept) {
    std::map<Ids, std::int64_t> seen;
    std::vector<std::int64_t> numbers;
    for (const Ids& ids : tokenize(encoder, prompt, texts, settings.pairs)) {
      const auto [entry, is_new] = seen.try_emplace(ids, std::ssize(kept));
      if (is_new) kept.push_back(ids);
      numbers.push_back(entry->second);
    }
    return numbers;
  };
  Pairs pairs;
  const auto queries = numbered(encoder.settings.query_prompt(), task.pairs.queries, pairs.queries);
  const auto texts = numbered(encoder.settings.document_prompt(), task.pairs.texts, pairs.texts);
  if (pairs.queries.size() < 2 || pairs.texts.size() < 2)
    throw Error(settings.pairs + " needs two different queries and two different texts");

  // A thousand queries are enough to judge by.
  const std::int64_t every = std::max(settings.test_every, std::ssize(pairs.queries) / 1000);
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const bool is_held = settings.test_every > 0 && queries[i] % every == every - 1;
    (is_held ? pairs.held_out : pairs.training).push_back({queries[i], texts[i]});
  }
  return pairs;
}

std::vector<Ids> tokens_of(const std::vector<Pair>& some, std::int64_t Pair::* side,
                           const std::vector<Ids>& all) {
  std::vector<Ids> tokens;
  tokens.reserve(some.size());
  for (const Pair& pair : some) tokens.push_back(all[pair.*side]);
  return tokens;
}

/// Whether the query of one pair goes with the text of another, in any of these pairs.
Variable answers_among(const std::vector<Pair>& some) {
  const auto same = [&](std::int64_t Pair::* side) {
    const Variable numbers = data::collate(some, side);
    return (numbers.unsqueeze(1) == numbers).to(DType::float32);
  };
  return matmul(same(&Pair::query), same(&Pair::text)) > 0;
}

/// Each query should pick its own text from the batch's: the multiple negatives ranking loss.
/// Another text that answers it too is no negative.
Variable ranking_loss(const Encoder& encoder, const Pairs& pairs, const std::vector<Pair>& batch,
                      const Settings& settings) {
  const auto vectors = [&](std::int64_t Pair::* side, const std::vector<Ids>& all) {
    const Autocast precision({.enabled = settings.mixed});
    return encoder(tokens_of(batch, side, all));
  };
  const Variable queries = vectors(&Pair::query, pairs.queries);
  const Variable scores = encoder.similarity(queries, vectors(&Pair::text, pairs.texts));
  // Cosines lie too close together for a softmax.
  const bool is_bounded =
      encoder.settings.normalize || encoder.settings.similarity == example::Similarity::cosine;
  const Variable own = arange(std::ssize(batch));
  const Variable ignored = logical_and(answers_among(batch), own.unsqueeze(1) != own);
  return cross_entropy(
      where(ignored.to(settings.device), -INFINITY, scores * (is_bounded ? 20 : 1)),
      own.to(settings.device));
}

/// Prints the share of held-out queries whose nearest held-out text answers them.
void test(const Encoder& encoder, const Pairs& pairs, const char* when) {
  std::map<std::int64_t, std::vector<std::int64_t>> answers;
  std::map<std::int64_t, std::int64_t> columns;
  std::vector<Ids> queries;
  std::vector<Ids> texts;
  for (const auto& [query, text] : pairs.held_out) {
    if (columns.try_emplace(text, std::ssize(texts)).second) texts.push_back(pairs.texts[text]);
    answers[query].push_back(columns[text]);
  }
  if (texts.size() < 2) return;
  queries.reserve(answers.size());
  for (const auto& [query, right] : answers) queries.push_back(pairs.queries[query]);
  const auto nearest = argmax(encoder.similarity(embed(encoder, queries), embed(encoder, texts)), 1)
                           .to_vector<std::int64_t>();
  double hits = 0;
  for (auto found = nearest.begin(); const auto& [query, right] : answers)
    hits += std::ranges::count(right, *found++) > 0 ? 1 : 0;
  std::fprintf(stderr, "held-out accuracy %s training: %.4f, of %zu queries among %zu texts\n",
               when, hits / static_cast<double>(queries.size()), queries.size(), texts.size());
}

/// What a resumed run must share with the one that stopped.
std::uint64_t recipe_of(const Encoder& encoder, const Pairs& pairs, const Settings& s) {
  std::uint64_t hash = example::fingerprint_of(encoder.model.network);
  const auto add = [&](const Ids& numbers) {
    for (const std::int64_t number : numbers) hash = 1'000'003 * hash + number;
  };
  add({s.epochs, s.batch_size, s.seed, s.mixed, std::bit_cast<std::int64_t>(s.lr)});
  for (const auto& [query, text] : pairs.training) {
    add(pairs.queries[query]);
    add(pairs.texts[text]);
  }
  return hash;
}

void train(Encoder& encoder, const Pairs& pairs, const Settings& settings,
           const example::Interruption& ctrl_c) {
  example::Bert& network = encoder.model.network;
  data::DataLoader loader(pairs.training, {.batch_size = settings.batch_size, .shuffle = true},
                          [](const std::vector<Pair>& some) { return some; });
  optim::AdamW optimizer(network.parameters(), {.lr = settings.lr});
  // The rate rises for a tenth of the steps, and then falls in a straight line.
  const double steps = static_cast<double>(settings.epochs) * static_cast<double>(loader.size());
  optim::LambdaLR schedule(optimizer, [steps](std::int64_t step) {
    const auto done = static_cast<double>(step);
    const double rising = std::ceil(steps / 10);
    return std::min((done + 1) / rising, (steps - done) / (steps - rising + 1));
  });
  data::Metrics metrics;

  // With these, a resumed run ends with the same bits as an unbroken one.
  std::uint64_t recipe = recipe_of(encoder, pairs, settings);
  const io::Parts run = {{"network", network}, {"optimizer", optimizer}, {"schedule", schedule},
                         {"loader", loader},   {"metrics", metrics},     {"recipe", recipe}};
  if (settings.resume) {
    std::uint64_t stored = 0;
    io::load_checkpoint({{"recipe", stored}}, settings.checkpoint(), {.partial = true});
    if (stored != recipe)
      throw Error(settings.checkpoint() + " is from another model, other pairs or other options");
    io::load_checkpoint(run, settings.checkpoint());
  }

  network.train();
  while (loader.epoch() < settings.epochs) {
    data::Progress bar("epoch " + std::to_string(loader.epoch() + 1), loader.size(),
                       {.initial = loader.resumes_at()});
    for (const std::vector<Pair>& batch : loader) {
      optimizer.zero_grad();
      const Variable loss = ranking_loss(encoder, pairs, batch, settings);
      loss.backward();
      if (!isfinite(optim::clip_grad_norm(network.parameters(), 1)).item<bool>())
        throw Error("the loss has diverged; try a lower --lr");
      optimizer.step();
      schedule.step();

      metrics.add("loss", loss.item<double>(), loader.batch_samples());
      bar.set(metrics.means());
      bar.advance();
      if (ctrl_c.came()) {
        bar.finish();
        io::save_checkpoint(run, settings.checkpoint());
        std::fprintf(stderr, "saved %s; add --resume to go on\n", settings.checkpoint().c_str());
        ctrl_c.exit();
      }
    }
    metrics.reset();
  }
  network.zero_grad();
  network.eval();
}

void fine_tune(Encoder& encoder, const example::SearchTask& task) {
  const Settings& settings = task.settings;
  const Pairs pairs = pairs_of(task, encoder);
  std::fprintf(stderr, "training on %zu pairs, testing on %zu\n", pairs.training.size(),
               pairs.held_out.size());
  if (!settings.resume) test(encoder, pairs, "before");
  manual_seed(settings.seed);
  {
    const example::Interruption ctrl_c;
    train(encoder, pairs, settings, ctrl_c);
    encoder.save(settings.save);
    std::remove(settings.checkpoint().c_str());
    if (ctrl_c.came()) ctrl_c.exit();
  }
  example::print_fingerprint(encoder.model.network, stderr);
  test(encoder, pairs, "after");
}

// Searching

struct Corpus {
  const Texts& texts;
  Variable vectors;
  Variable is_blank;  ///< such rows of a table keep their vectors, but are never found
};

/// Prints the score, the line and the text of each query's nearest, after the query if `named`.
void answer(const Encoder& encoder, const Corpus& corpus, const Texts& queries,
            const std::string& source, std::int64_t top, bool named) {
  const Variable vectors =
      embed(encoder, tokenize(encoder, encoder.settings.query_prompt(), queries, source));
  const std::int64_t count = std::ssize(corpus.texts);
  top = std::min(top, count - sum(corpus.is_blank).item<std::int64_t>());
  auto query = queries.begin();
  for (const Variable& some : split(vectors, (1 << 24) / count + 1)) {  // 64 MB of scores at a time
    const auto [best, found] =
        topk(where(corpus.is_blank, -INFINITY, encoder.similarity(some, corpus.vectors)), top);
    const auto scores = best.to_vector<float>();
    const auto rows = found.to_vector<std::int64_t>();
    for (std::int64_t first = 0; first < std::ssize(rows); first += top, ++query) {
      const std::string name = named ? example::tsv_cell(query->text) + '\t' : "";
      for (std::int64_t i = first; i < first + top; ++i) {
        const auto& [line, text] = corpus.texts[rows[i]];
        std::printf("%s%.4f\t%" PRId64 "\t%s\n", name.c_str(), scores[i], line,
                    example::tsv_cell(text).c_str());
      }
    }
  }
}

void search(const Encoder& encoder, const example::SearchTask& task, example::VectorIndex index) {
  const Settings& settings = task.settings;
  const Variable vectors = std::move(index).vectors_of(
      tokenize(encoder, encoder.settings.document_prompt(), task.texts, settings.texts),
      settings.index.empty() ? "" : identity_of(encoder, settings.dtype),
      [&](const std::vector<Ids>& some) { return embed(encoder, some, true).to(Device::cpu()); });
  if (!settings.embeddings.empty()) io::save_npy(vectors, settings.embeddings);

  const Variable is_blank = data::collate(task.texts, &example::Text::is_blank);
  const Corpus corpus{task.texts, vectors.to(settings.device), is_blank.to(settings.device)};
  if (!settings.queries.empty()) {
    answer(encoder, corpus, task.queries, settings.queries, settings.top, true);
  } else if (!settings.query.empty()) {
    answer(encoder, corpus, {{1, settings.query}}, "--query", settings.top, false);
  } else if (settings.embeddings.empty()) {
    std::fprintf(stderr, "type a query on each line, and Ctrl-D to end\n");
    for (example::Text query; ++query.line, std::getline(std::cin, query.text);) {
      if (query.text.ends_with('\r')) query.text.pop_back();
      if (std::string rest = query.text; example::take_whole_characters(rest) != query.text) {
        std::fprintf(stderr, "standard input: line %" PRId64 " is not UTF-8\n", query.line);
      } else if (query.is_blank()) {
        continue;
      } else {
        answer(encoder, corpus, {query}, "standard input", settings.top, false);
      }
      std::printf("\n");
      std::fflush(stdout);
    }
  }
}

void run(const example::SearchTask& task) {
  example::VectorIndex index(task.settings.index);
  Encoder encoder = load_encoder(task.settings);
  if (!task.settings.pairs.empty()) fine_tune(encoder, task);
  if (!task.texts.empty()) search(encoder, task, std::move(index));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run([&] { run(example::read_search_task(argc, argv)); });
}
