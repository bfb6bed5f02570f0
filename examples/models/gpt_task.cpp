#include "gpt_task.hpp"

#include <cstdio>
#include <filesystem>
#include <utility>

#include "examples/support/command_line.hpp"
#include "examples/support/files.hpp"
#include "examples/support/text.hpp"

namespace example {
namespace {

using namespace ember;

template <class Fields>
io::Parts stored_fields(Fields& r) {
  return {{"model", r.model},
          {"text", r.text},
          {"encoding", r.encoding},
          {"data", r.data},
          {"context", r.sizes.context},
          {"width", r.sizes.width},
          {"layers", r.sizes.layers},
          {"heads", r.sizes.heads},
          {"dropout", r.sizes.dropout},
          {"steps", r.steps},
          {"batch_size", r.batch_size},
          {"lr", r.lr},
          {"seed", r.seed},
          {"text_hash", r.text_hash},
          {"mixed", r.mixed},
          {"examples", r.examples},
          {"lora", r.lora}};
}

/// What the command line does not give stays as it is in `task`.
GptTask parsed(int argc, const char* const* argv, GptTask task) {
  Recipe& r = task.recipe;
  CommandLine cli(
      "Trains a small GPT on the characters of a text, and lets it write. With --model it runs a\n"
      "published or saved GPT-2 or Llama instead, and fine-tunes it first on a --text or "
      "--examples.");
  cli.option("--model", r.model, "A folder from scripts/fetch-model, or from --save");
  cli.option("--text", r.text, "The file to learn from; by default WordNet's definitions");
  cli.option("--examples", r.examples, "JSON Lines of messages, prompts and completions, or texts");
  cli.option("--encoding", r.encoding, "For a text in neither Unicode nor Windows-1252");
  cli.option("--data", r.data, "The folder with WordNet's data.noun and its other data files");
  cli.option("--save", task.save, "A folder for the trained model");

  cli.option("--prompt", task.prompt, "The text to continue, or with --chat the only message");
  cli.flag("--chat", task.chat, "Answer each line of the input, in the model's chat format");
  cli.option("--system", task.system, "The system message of a --chat");
  cli.option("--tokens", task.sampling.tokens,
             "The most to write; -1 is about 400 characters, or 1024 tokens with --chat");
  cli.option("--temperature", task.sampling.temperature, "0 always takes the likeliest token");
  cli.positive("--top-k", task.sampling.top_k, "How many of the likeliest tokens are drawn from");
  cli.flag("--speed", task.speed, "Report the tokens that were written in a second");

  cli.option("--steps", r.steps,
             "Of training; 0 is 2000, 50 with --model, or three passes over --examples");
  cli.option("--batch-size", r.batch_size,
             "The passages or examples in a step; 0 is 16, or 2 with --model");
  cli.option("--context", r.sizes.context,
             "The most tokens in each, up to a --model's own; 0 is 128, or 2048 with --examples");
  cli.option(
      "--lr", r.lr,
      "AdamW's highest learning rate; 0 is 0.004, 0.0001 with --model, or 0.0005 with --lora");
  cli.option("--lora", r.lora,
             "Train only adapters of this rank, and merge them; 0 trains all weights");
  cli.positive("--width", r.sizes.width, "The length of a new model's vectors");
  cli.positive("--layers", r.sizes.layers, "A new model's blocks");
  cli.positive("--heads", r.sizes.heads, "A new model's heads of attention");
  cli.option("--dropout", r.sizes.dropout, "A new model's chance of dropping an element");
  cli.option("--seed", r.seed, "Seeds the initial weights, the passages and the writing");
  cli.flag("--mixed", r.mixed, "Mixed precision: bfloat16 products, with float32 weights");

  cli.option("--checkpoint", task.checkpoint, "Where the run is saved, also on Ctrl-C");
  cli.positive("--checkpoint-every", task.checkpoint_every, "The steps between those saves");
  cli.flag("--resume", task.resume, "Go on from the checkpoint, with the options that it had");
  cli.flag("--force", task.force, "Replace a saved model, or the checkpoint of another run");
  cli.device(task.device);
  cli.dtype(task.format.dtype);
  cli.flag("--quantize", task.format.quantized, "Keep a Llama's matrices in 8 bits");
  cli.parse(argc, argv);
  if (!r.model.empty()) {
    cli.refuse({"--width", "--layers", "--heads", "--dropout", "--data"},
               "is for a new model; those of --model are in its config.json");
  }
  if (!r.examples.empty())
    cli.refuse({"--text"}, "and --examples cannot be learnt from in one run");
  if (!task.chat) cli.refuse({"--system"}, "is for a --chat");
  if (!r.trains() && !task.resume) {
    cli.refuse({"--steps", "--batch-size", "--context", "--lr", "--lora", "--encoding", "--save",
                "--checkpoint", "--checkpoint-every", "--force"},
               "is for training, and --model is trained only on a --text or --examples");
  }
  return task;
}

/// Takes the recipe and the folder to save to from a checkpoint, and returns its step.
std::int64_t load_run(const std::string& checkpoint, GptTask& task) {
  std::int64_t step = 0;
  io::load_checkpoint({{"recipe", task.recipe}, {"save", task.save}, {"step", step}}, checkpoint,
                      {.partial = true});
  return step;
}

GptTask resumed(int argc, const char* const* argv, const std::string& checkpoint) {
  GptTask stored;
  if (load_run(checkpoint, stored) == stored.recipe.steps)
    stored.save.clear();  // it was saved then
  GptTask task = parsed(argc, argv, stored);
  const StateDict before = stored.recipe.state_dict();
  for (const auto& [name, value] : task.recipe.state_dict()) {
    const bool may_move =
        name == "text" || name == "data" ||
        (name == "examples" && task.recipe.examples.empty() == stored.recipe.examples.empty()) ||
        (name == "model" && task.recipe.model.empty() == stored.recipe.model.empty());
    if (!may_move && value.to_vector<double>() != before.at(name).to_vector<double>())
      throw Error("--resume: the saved run had another " + name);
  }
  return task;
}

/// A new run never replaces what is no checkpoint, nor unasked the only copy of a model.
void check_can_replace(const std::string& checkpoint, bool force) {
  if (!std::filesystem::exists(checkpoint)) return;
  GptTask old;
  const std::int64_t step = load_run(checkpoint, old);
  if (!force && (step < old.recipe.steps || old.save.empty())) {
    throw Error(checkpoint + " holds a run at step " + std::to_string(step) + " of " +
                std::to_string(old.recipe.steps) +
                ". --resume goes on with it, and takes --prompt and --save; --force replaces it.");
  }
}

const std::string& training_file(const Recipe& recipe) {
  return recipe.examples.empty() ? recipe.text : recipe.examples;
}

std::string read_training_text(const Recipe& recipe) {
  if (const std::string& path = training_file(recipe); !path.empty())
    return data::read_text(path, {.encoding = recipe.encoding});
  // WordNet is sorted by subject, and the end of the text is held out, so this deals it out anew.
  const std::vector<wordnet::Definition> definitions = wordnet::read(recipe.data);
  Generator fixed;
  std::string text;
  for (const auto i : randperm(std::ssize(definitions), {&fixed}).to_vector<std::int64_t>())
    text.append(definitions[i].text).append("\n");
  return text;
}

void fill_in_defaults(Recipe& r, std::int64_t examples) {
  const bool is_new = r.model.empty();
  if (r.batch_size == 0) r.batch_size = is_new ? 16 : 2;
  if (r.steps == 0 && examples > 0) r.steps = (3 * examples - 1) / r.batch_size + 1;
  if (r.steps == 0) r.steps = is_new ? 2000 : 50;
  if (r.sizes.context == 0) r.sizes.context = examples > 0 ? 2048 : 128;
  if (r.lr == 0 && r.lora > 0) r.lr = 5e-4;
  if (r.lr == 0) r.lr = is_new ? 4e-3 : 1e-4;
}

void prepare_training(GptTask& task) {
  Recipe& r = task.recipe;
  if (r.steps < 0 || r.batch_size < 0 || r.lr < 0 || r.sizes.context < 0 || r.lora < 0)
    throw Error("--steps, --batch-size, --context, --lr and --lora cannot be negative");
  if (r.sizes.dropout < 0 || r.sizes.dropout >= 1) throw Error("--dropout: expected 0 up to 1");
  if (task.format.dtype != DType::float32)
    throw Error("--dtype is for a --model that is not trained");
  if (task.format.quantized) throw Error("--quantize is for a --model that is not trained");

  std::string text = read_training_text(r);
  if (text.empty()) throw Error(training_file(r) + " is empty");
  if (task.resume && hash_of(text) != r.text_hash)
    throw Error("the text is not the one that " + task.checkpoint + " was trained on");
  r.text_hash = hash_of(text);
  if (r.examples.empty()) {
    task.text = std::move(text);
  } else {
    task.examples = parse_examples(text, r.examples);
  }
  if (r.text.ends_with(".jsonl"))
    std::fputs("--text learns the JSON itself, and --examples what it holds\n", stderr);
  fill_in_defaults(r, std::ssize(task.examples));

  check_can_save(task.checkpoint);
  if (!task.resume) check_can_replace(task.checkpoint, task.force);
  if (!task.save.empty()) make_model_folder(task.save, task.force);
}

}  // namespace

StateDict Recipe::state_dict() const { return io::pack(stored_fields(*this)); }

void Recipe::load_state_dict(const StateDict& state) {
  StateDict complete = state;
  // Older checkpoints lack these.
  complete.merge(io::pack({{"mixed", false}, {"examples", std::string()}, {"lora", 0}}));
  io::unpack(stored_fields(*this), complete);
}

GptTask read_gpt_task(int argc, const char* const* argv) {
  GptTask task = parsed(argc, argv, {});
  if (task.resume) task = resumed(argc, argv, task.checkpoint);
  if (task.sampling.temperature < 0) throw Error("--temperature cannot be negative");
  const Recipe& r = task.recipe;
  if (r.model.empty() && (task.chat || r.lora != 0 || !r.examples.empty()))
    throw Error("--chat, --examples and --lora need a --model");
  if (r.trains()) prepare_training(task);
  return task;
}

}  // namespace example
