#include "gpt_task.hpp"

#include <filesystem>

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
          {"mixed", r.mixed}};
}

/// What the command line does not give stays as it is in `task`.
GptTask parsed(int argc, const char* const* argv, GptTask task) {
  Recipe& r = task.recipe;
  CommandLine cli(
      "Trains a small GPT on the characters of a text, and lets it write. With --model it runs a\n"
      "published or saved model instead, and fine-tunes it first if there is a --text.");
  cli.option("--model", r.model, "A folder from scripts/fetch-model, or from --save");
  cli.option("--text", r.text, "The file to learn from; by default WordNet's definitions");
  cli.option("--encoding", r.encoding, "For a text in neither Unicode nor Windows-1252");
  cli.option("--data", r.data, "The folder with WordNet's data.noun and its other data files");
  cli.option("--save", task.save, "A folder for the trained model");

  cli.option("--prompt", task.prompt, "The text to continue");
  cli.option("--tokens", task.sampling.tokens, "The most to write; -1 is about 400 characters");
  cli.option("--temperature", task.sampling.temperature, "0 always takes the likeliest token");
  cli.positive("--top-k", task.sampling.top_k, "How many of the likeliest tokens are drawn from");

  cli.option("--steps", r.steps, "Of training; 0 is 2000, or 50 with --model");
  cli.option("--batch-size", r.batch_size, "The passages in a step; 0 is 16, or 2 with --model");
  cli.positive("--context", r.sizes.context, "The tokens in a passage, up to a --model's own");
  cli.option("--lr", r.lr, "AdamW's highest learning rate; 0 is 0.004, or 0.0001 with --model");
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
  cli.dtype(task.dtype);
  cli.parse(argc, argv);
  if (!r.model.empty()) {
    cli.refuse({"--width", "--layers", "--heads", "--dropout", "--data"},
               "is for a new model; those of --model are in its config.json");
  }
  if (!r.model.empty() && r.text.empty() && !task.resume) {
    cli.refuse({"--steps", "--batch-size", "--context", "--lr", "--encoding", "--save",
                "--checkpoint", "--checkpoint-every", "--force"},
               "is for training, and --model is trained only on a --text");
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

std::string read_training_text(const Recipe& recipe) {
  if (!recipe.text.empty()) return data::read_text(recipe.text, {.encoding = recipe.encoding});
  // WordNet is sorted by subject, and the end of the text is held out, so this deals it out anew.
  const std::vector<wordnet::Definition> definitions = wordnet::read(recipe.data);
  Generator fixed;
  std::string text;
  for (const auto i : randperm(std::ssize(definitions), {&fixed}).to_vector<std::int64_t>())
    text.append(definitions[i].text).append("\n");
  return text;
}

void prepare_training(GptTask& task) {
  Recipe& r = task.recipe;
  const bool is_new = r.model.empty();
  if (r.steps < 0 || r.batch_size < 0 || r.lr < 0)
    throw Error("--steps, --batch-size and --lr cannot be negative");
  if (r.sizes.dropout < 0 || r.sizes.dropout >= 1) throw Error("--dropout: expected 0 up to 1");
  if (task.dtype != DType::float32) throw Error("--dtype is for a --model that is not trained");
  if (r.steps == 0) r.steps = is_new ? 2000 : 50;
  if (r.batch_size == 0) r.batch_size = is_new ? 16 : 2;
  if (r.lr == 0) r.lr = is_new ? 4e-3 : 1e-4;

  task.text = read_training_text(r);
  if (task.text.empty()) throw Error(r.text + " is empty");
  if (task.resume && hash_of(task.text) != r.text_hash)
    throw Error("the text is not the one that " + task.checkpoint + " was trained on");
  r.text_hash = hash_of(task.text);

  check_can_save(task.checkpoint);
  if (!task.resume) check_can_replace(task.checkpoint, task.force);
  if (!task.save.empty()) make_model_folder(task.save, task.force);
}

}  // namespace

StateDict Recipe::state_dict() const { return io::pack(stored_fields(*this)); }

void Recipe::load_state_dict(const StateDict& state) {
  StateDict complete = state;
  complete.merge(io::pack({{"mixed", false}}));  // older checkpoints lack it
  io::unpack(stored_fields(*this), complete);
}

GptTask read_gpt_task(int argc, const char* const* argv) {
  GptTask task = parsed(argc, argv, {});
  if (task.resume) task = resumed(argc, argv, task.checkpoint);
  if (task.sampling.temperature < 0) throw Error("--temperature cannot be negative");
  if (task.recipe.model.empty() || !task.recipe.text.empty()) prepare_training(task);
  return task;
}

}  // namespace example
