// Trains a small GPT on the characters of a text, and lets it write. It also runs and fine-tunes
// the published GPT-2 (models/gpt.hpp) and the Llama family (models/llama.hpp):
//
//     scripts/fetch-model HuggingFaceTB/SmolLM2-135M-Instruct smol
//     gpt --model smol --chat
//     gpt --model smol --examples chats.jsonl --lora 8 --mixed --save tuned

#include <unistd.h>

#include <ember.hpp>

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <memory>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "models/chat.hpp"
#include "models/gpt_task.hpp"
#include "models/lessons.hpp"
#include "support/command_line.hpp"
#include "support/fingerprint.hpp"
#include "support/interruption.hpp"
#include "support/text.hpp"

using namespace ember;
using example::Decoder;
using example::GptTask;
using example::LanguageModel;
using example::Lessons;

namespace {

constexpr const char* diverged = "the loss has diverged; start again with --force and a lower --lr";

LanguageModel new_model(const GptTask& task) {
  example::Tokenizer tokenizer = example::Tokenizer::of_characters(task.text);
  example::GptConfig config = task.recipe.sizes;
  config.vocabulary = tokenizer.size();
  return {std::move(tokenizer), std::make_unique<example::Gpt>(config)};
}

Lessons lessons_for(const LanguageModel& model, const GptTask& task) {
  const example::Recipe& recipe = task.recipe;
  const std::int64_t context = std::min(recipe.sizes.context, model.network->context());
  const example::LessonOptions options{context, recipe.batch_size, recipe.seed};
  if (task.examples.empty()) return passage_lessons(model.tokenizer.encode(task.text), options);
  Lessons lessons =
      example_lessons(encode_examples(task.examples, model.tokenizer, recipe.model), options);
  if (lessons.cut + lessons.left_out > 0) {
    std::fprintf(stderr,
                 "a --context of %" PRId64 " cuts %" PRId64 " examples short, and %" PRId64
                 " are left out, with no answer within it\n",
                 context, lessons.cut, lessons.left_out);
  }
  return lessons;
}

double test_loss(const Lessons& lessons, Decoder& network) {
  const NoGrad no_grad;
  network.eval();
  double total = 0;
  for (const Variables& batch : lessons.test_batches)
    total += lessons.loss(batch, network).item<double>();
  return total / static_cast<double>(lessons.test_batches.size());
}

/// Adapters for every matrix of the blocks.
nn::LoRA adapters_for(Decoder& network, std::int64_t rank) {
  std::vector<std::string> targets;
  for (const auto& [name, module] : network.named_modules()) {
    if (dynamic_cast<nn::Linear*>(&module) != nullptr && name != "lm_head") targets.push_back(name);
  }
  return {network, targets, {.r = rank, .alpha = 2.0 * rank}};
}

/// A sample of each weight, which tells a model from one that was tuned from it.
std::vector<double> sample_of(const Decoder& network) {
  std::vector<double> sample;
  for (const Variable& weight : network.parameters())
    sample.push_back(weight.detach().flatten()[0].item<double>());
  return sample;
}

/// Matrices decay, and biases and gains do not.
optim::AdamW optimizer_for(const nn::Module& network, double lr) {
  Variables matrices;
  Variables vectors;
  for (const Variable& parameter : network.parameters())
    (parameter.dim() == 2 ? matrices : vectors).push_back(parameter);
  return optim::AdamW({{matrices, {.weight_decay = 0.1}}, {vectors, {.weight_decay = 0}}},
                      {.lr = lr, .betas = {0.9, 0.99}});
}

/// `trained` is the network, or its adapters.
void train(Decoder& network, nn::Module& trained, const Lessons& lessons, const GptTask& task) {
  const example::Recipe& recipe = task.recipe;
  optim::AdamW optimizer = optimizer_for(trained, recipe.lr);
  // The rate rises for a twentieth of the steps, and falls along a cosine to a tenth.
  optim::LambdaLR schedule(optimizer, [&](std::int64_t step) {
    const double done = static_cast<double>(step + 1) / static_cast<double>(recipe.steps);
    const double decay = std::cos(std::numbers::pi * (done - 0.05) / 0.95);
    return done < 0.05 ? done / 0.05 : 0.55 + 0.45 * decay;
  });

  // With these, a resumed run ends with the same bits as an unbroken one.
  std::int64_t step = 0;
  io::Parts run = {{"network", trained},
                   {"optimizer", optimizer},
                   {"schedule", schedule},
                   {"step", step},
                   {"generator", default_generator()}};
  const std::vector<double> base = sample_of(network);
  std::vector<double> adapted = base;
  if (recipe.lora > 0) run.emplace_back("base", adapted);
  if (task.resume) io::load_checkpoint(run, task.checkpoint, {.partial = true});
  if (adapted != base)
    throw Error(recipe.model + " is not the model that " + task.checkpoint + " has adapters for");
  run.insert(run.end(), {{"recipe", recipe}, {"save", task.save}});

  const auto learn_from = [&](const Variables& batch) {
    optimizer.zero_grad();
    const Variable loss = lessons.loss(batch, network);
    loss.backward();
    const Variable norm = optim::clip_grad_norm(trained.parameters(), 1);
    optimizer.step();
    return Variables{loss, norm};
  };
  const auto compiled = compile(learn_from);

  const example::Interruption ctrl_c;
  data::Progress bar("training", recipe.steps, {.initial = step});
  network.train();
  while (step < recipe.steps) {
    const Variables batch = lessons.batch(step);
    const Variables results = lessons.has_one_shape ? compiled(batch) : learn_from(batch);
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

void learn(const LanguageModel& model, const GptTask& task) {
  Decoder& network = *model.network;
  const Lessons lessons = lessons_for(model, task);
  const auto report = [&](const char* when) {
    const double loss = test_loss(lessons, network);
    if (!std::isfinite(loss)) throw Error(diverged);
    std::fprintf(stderr, "%s loss %s training: %.4f\n",
                 lessons.is_held_out ? "held-out" : "the examples'", when, loss);
  };

  std::optional<nn::LoRA> adapters;
  if (task.recipe.lora > 0) adapters.emplace(adapters_for(network, task.recipe.lora));
  nn::Module& trained = adapters ? static_cast<nn::Module&>(*adapters) : network;
  std::fprintf(stderr, "%" PRId64 " weights learn from %" PRId64 " tokens\n",
               trained.num_parameters(), lessons.tokens);
  if (!task.resume) report("before");
  train(network, trained, lessons, task);
  if (adapters) adapters->merge();
  example::print_fingerprint(network);
  report("after");
  if (!task.save.empty()) model.save(task.save);
}

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

void end_line(const example::Generated& written, const GptTask& task) {
  print("\n");
  if (task.speed) {
    std::fprintf(stderr, "read %" PRId64 " tokens and wrote %zu, at %.1f a second\n",
                 written.tokens_read, written.ids.size(), written.tokens_per_second);
  }
}

void write(const LanguageModel& model, example::Sampling sampling, const GptTask& task) {
  if (sampling.tokens < 0) sampling.tokens = model.tokenizer.end_of_text() ? 100 : 400;
  const example::Ids prompt = model.tokenizer.encode(task.prompt);
  std::string shown = task.prompt;
  print(example::take_whole_characters(shown));
  end_line(model.generate(prompt, sampling, print), task);
}

void converse(example::Chat& chat, example::Sampling sampling, const GptTask& task) {
  if (sampling.tokens < 0) sampling.tokens = 1024;
  const auto answer = [&](const std::string& message) {
    const example::Generated written = chat.answer(message, sampling, print);
    end_line(written, task);
    if (!written.is_finished)
      std::fprintf(stderr, "cut off after %zu tokens\n", written.ids.size());
  };
  if (!task.prompt.empty()) return answer(task.prompt);
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) return;
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (!example::one_line(line).empty()) answer(line);
  }
}

void run(const GptTask& task) {
  manual_seed(task.recipe.seed);
  const std::string& folder = task.recipe.model;
  const LanguageModel model =
      folder.empty() ? new_model(task) : LanguageModel::load(folder, task.format);
  model.network->to(task.device);
  std::optional<example::Chat> chat;  // made first, so that a refusal does not wait for training
  if (task.chat) chat.emplace(model, example::ChatFormat(model.tokenizer, folder), task.system);

  const Autocast precision({.enabled = task.recipe.mixed});
  if (task.recipe.trains()) learn(model, task);

  Generator generator(task.recipe.seed);
  example::Sampling sampling = task.sampling;
  sampling.generator = &generator;
  if (chat) {
    converse(*chat, sampling, task);
  } else if (task.examples.empty() || !task.prompt.empty()) {
    write(model, sampling, task);
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run([&] { run(example::read_gpt_task(argc, argv)); });
}
