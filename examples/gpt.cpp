// Trains a small GPT on the characters of a text, and lets it write. The same network, in
// models/gpt.hpp, also runs and fine-tunes the published GPT-2:
//
//     scripts/fetch-model distilbert/distilgpt2 distilgpt2
//     gpt --model distilgpt2 --prompt "The lighthouse keeper"

#include <ember.hpp>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>
#include <string>

#include "models/gpt_task.hpp"
#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/interruption.hpp"
#include "support/text.hpp"

using namespace ember;
using example::Gpt;
using example::GptTask;
using example::LanguageModel;

namespace {

constexpr const char* diverged = "the loss has diverged; start again with --force and a lower --lr";

LanguageModel new_model(const GptTask& task) {
  example::Tokenizer tokenizer = example::Tokenizer::of_characters(task.text);
  example::GptConfig config = task.recipe.sizes;
  config.vocabulary = tokenizer.size();
  return {std::move(tokenizer), Gpt(config)};
}

/// A stretch of the text, from which passages are taken.
struct Passages {
  Variable ids;
  std::int64_t length;  ///< of each, with the token that follows its last

  Passages(const Variable& tokens, std::int64_t context)
      : ids(tokens), length(std::min(context + 1, tokens.numel())) {}

  [[nodiscard]] Variable draw(std::int64_t count, Generator& generator) const {
    const Variable starts = randint(0, ids.numel() - length + 1, {count, 1}, {&generator});
    return ids[starts + arange(length)];
  }
};

/// How surprised the network is by each token, given those before it.
Variable loss_on(const Variable& passages, const Gpt& network) {
  const Variable ids = passages.to(network.device());
  return cross_entropy(network(ids.slice(1, 0, -1)).flatten(0, 1), ids.slice(1, 1).flatten());
}

double held_out_loss(const Passages& passages, Gpt& network, std::int64_t batch_size) {
  constexpr int batches = 16;
  const NoGrad no_grad;
  network.eval();
  Generator same_each_time;
  double total = 0;
  for (int i = 0; i < batches; ++i)
    total += loss_on(passages.draw(batch_size, same_each_time), network).item<double>();
  return total / batches;
}

/// Matrices decay, and biases and gains do not.
optim::AdamW optimizer_for(const Gpt& network, double lr) {
  Variables matrices;
  Variables vectors;
  for (const Variable& parameter : network.parameters())
    (parameter.dim() == 2 ? matrices : vectors).push_back(parameter);
  return optim::AdamW({{matrices, {.weight_decay = 0.1}}, {vectors, {.weight_decay = 0}}},
                      {.lr = lr, .betas = {0.9, 0.99}});
}

void train(Gpt& network, const Passages& passages, const GptTask& task) {
  const example::Recipe& recipe = task.recipe;
  optim::AdamW optimizer = optimizer_for(network, recipe.lr);
  // The rate rises for a twentieth of the steps, and falls along a cosine to a tenth.
  optim::LambdaLR schedule(optimizer, [&](std::int64_t step) {
    const double done = static_cast<double>(step + 1) / static_cast<double>(recipe.steps);
    const double decay = std::cos(std::numbers::pi * (done - 0.05) / 0.95);
    return done < 0.05 ? done / 0.05 : 0.55 + 0.45 * decay;
  });

  // With these, a resumed run ends with the same bits as an unbroken one.
  std::int64_t step = 0;
  io::Parts run = {{"network", network},
                   {"optimizer", optimizer},
                   {"schedule", schedule},
                   {"step", step},
                   {"generator", default_generator()}};
  if (task.resume) io::load_checkpoint(run, task.checkpoint, {.partial = true});
  run.insert(run.end(), {{"recipe", recipe}, {"save", task.save}});

  const auto learn_from = compile([&](const Variables& batch) {
    optimizer.zero_grad();
    const Variable loss = loss_on(batch[0], network);
    loss.backward();
    const Variable norm = optim::clip_grad_norm(network.parameters(), 1);
    optimizer.step();
    return Variables{loss, norm};
  });

  const example::Interruption ctrl_c;
  data::Progress bar("training", recipe.steps, {.initial = step});
  network.train();
  while (step < recipe.steps) {
    const Variables results = learn_from({passages.draw(recipe.batch_size, default_generator())});
    const double loss = results[0].item<double>();
    if (!std::isfinite(results[1].item<double>())) throw Error(diverged);
    schedule.step();
    ++step;

    bar.set("loss", loss);
    bar.advance();
    const bool stops = ctrl_c.came();
    if (stops || step % task.checkpoint_every == 0 || step == recipe.steps)
      io::save_checkpoint(run, task.checkpoint);
    if (stops) {
      bar.finish();
      std::fprintf(stderr, "saved %s; --resume goes on from it\n", task.checkpoint.c_str());
      ctrl_c.exit();
    }
  }
}

void learn(LanguageModel& model, const GptTask& task) {
  const Variable ids = from_values(model.tokenizer.encode(task.text));
  if (ids.numel() < 40) throw Error("the text is too short to learn from");
  const std::int64_t context = std::min(task.recipe.sizes.context, model.network.config().context);
  const std::int64_t cut = ids.numel() - ids.numel() / 20;
  const Passages held_out(ids.slice(0, cut), context);
  const auto report = [&](const char* when) {
    const double loss = held_out_loss(held_out, model.network, task.recipe.batch_size);
    if (!std::isfinite(loss)) throw Error(diverged);
    std::fprintf(stderr, "held-out loss %s training: %.4f\n", when, loss);
  };

  std::fprintf(stderr, "%" PRId64 " weights learn from %" PRId64 " tokens\n",
               model.network.num_parameters(), cut);
  if (!task.resume) report("before");
  train(model.network, Passages(ids.slice(0, 0, cut), context), task);
  example::print_fingerprint(model.network);
  report("after");
  if (!task.save.empty()) model.save(task.save);
}

void write(const LanguageModel& model, const GptTask& task) {
  Generator generator(task.recipe.seed);
  example::Sampling sampling = task.sampling;
  sampling.generator = &generator;
  if (sampling.tokens < 0) sampling.tokens = model.tokenizer.end_of_text() ? 100 : 400;

  std::string unprinted = task.prompt;  // a token may end within a character
  model.generate(model.tokenizer.encode(task.prompt), sampling, [&](std::int64_t id) {
    unprinted += model.tokenizer.decode(id);
    const std::string whole = example::take_whole_characters(unprinted);
    std::fwrite(whole.data(), 1, whole.size(), stdout);
    std::fflush(stdout);
  });
  std::fputs(example::take_whole_characters(unprinted += '\n').c_str(), stdout);
}

void run(const GptTask& task) {
  manual_seed(task.recipe.seed);
  const std::string& folder = task.recipe.model;
  LanguageModel model = folder.empty() ? new_model(task) : LanguageModel::load(folder);
  model.network.to(task.device, task.dtype);
  const Autocast precision({.enabled = task.recipe.mixed});
  if (!task.text.empty()) learn(model, task);
  write(model, task);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run([&] { run(example::read_gpt_task(argc, argv)); });
}
