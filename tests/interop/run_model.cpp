// Runs the examples' models for the Python tests, in a process of its own so that EMBER_SIMD
// counts. usage: run_model tokenize|gpt|llama|examples|picture|vision FOLDER INPUT OUTPUT

#include <ember.hpp>

#include <map>
#include <string>
#include <utility>

#include "examples/models/chat_examples.hpp"
#include "examples/models/gpt_folder.hpp"
#include "examples/models/image_model.hpp"
#include "examples/models/language_model.hpp"
#include "examples/models/picture.hpp"
#include "examples/support/command_line.hpp"
#include "framework/autograd/tape/saved.hpp"

using namespace ember;
using example::ImageModel;
using example::LanguageModel;

namespace {

std::string text_of(const Variable& bytes) {
  const auto letters = bytes.to_vector<std::uint8_t>();
  return {letters.begin(), letters.end()};
}

StateDict gradients_of(const nn::Module& network) {
  StateDict gradients;
  for (const auto& [name, parameter] : network.named_parameters())
    gradients[name] = parameter.grad();
  return gradients;
}

StateDict tokenize(const std::string& folder, StateDict texts) {
  const example::Tokenizer tokenizer = example::Tokenizer::load(folder);
  for (auto& [name, text] : texts) {
    const example::Ids ids = tokenizer.encode(text_of(text));
    std::string decoded;
    for (const std::int64_t id : ids) decoded += tokenizer.decode(id);
    if (decoded != text_of(text)) throw Error("the tokens of text " + name + " spell another");
    text = from_values(ids);
  }
  return texts;
}

/// With a `dtype` or `quantized` among the inputs, there are no gradients.
StateDict llama(const std::string& folder, StateDict input) {
  example::WeightFormat format{.quantized = input.contains("quantized")};
  if (input.contains("dtype")) format.dtype = input.at("dtype").dtype();
  const LanguageModel model = LanguageModel::load(folder, format);
  const Variable& ids = input.at("ids");
  const Variable logits = (*model.network)(ids);
  StateDict output;
  if (input.size() == 1) {
    cross_entropy(logits.slice(1, 0, -1).flatten(0, 1), ids.slice(1, 1).flatten()).backward();
    output = gradients_of(*model.network);
  }
  const example::Generated written =
      model.generate(ids[0].to_vector<std::int64_t>(), {.tokens = 50}, [](std::string_view) {});
  output["logits"] = logits.detach();
  output["continuation"] = from_values(written.ids);
  return output;
}

StateDict gpt(const std::string& folder, StateDict input) {
  return example::with_matrices_transposed(llama(folder, std::move(input)));
}

/// For each of the `lines`, its tokens and which of them are learnt.
StateDict examples(const std::string& folder, StateDict input) {
  const auto parsed = example::parse_examples(text_of(input.at("lines")), "lines");
  StateDict output;
  for (const auto& [ids, is_answer] :
       encode_examples(parsed, example::Tokenizer::load(folder), folder)) {
    const std::string name = std::to_string(output.size());
    output[name] = stack({from_values(ids), from_values(is_answer).to(DType::int64)});
  }
  return output;
}

StateDict picture(const std::string& folder, StateDict paths) {
  const example::Preprocessing form = ImageModel::load(folder).preprocessing;
  for (auto& [name, path] : paths) path = form.centred(example::read_picture(text_of(path)));
  return paths;
}

/// Keeps what the tape saves for backward, which shows on which side of a kink each element lay.
struct SavedValues : detail::SaveObserver {
  StateDict values;

  detail::Ref<detail::Recomputed> observe(const detail::Value& value) override {
    values["saved." + std::to_string(values.size())] = Variable(value);
    return {};
  }
};

/// The images' dtype is also that of the weights. With labels, there are gradients and saved
/// values.
StateDict vision(const std::string& folder, StateDict input) {
  ImageModel model = ImageModel::load(folder);
  const Variable& images = input.at("images");
  model.network.to(images.dtype());
  model.network.train(input.contains("training"));
  const EnableGrad recording(input.contains("labels"));
  reset_peak_memory();
  StateDict output;
  const Variable logits = [&] {
    SavedValues saved;
    Variable result = model.network(images);
    output = std::move(saved.values);
    return result;
  }();
  if (input.contains("labels")) {
    cross_entropy(logits, input.at("labels")).backward();
    output.merge(gradients_of(model.network));
  }
  output["logits"] = logits.detach();
  output["peak"] = full({}, memory_stats().peak_bytes_in_use);
  return output;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, StateDict (*)(const std::string&, StateDict)> commands{
      {"tokenize", tokenize}, {"gpt", gpt},         {"llama", llama},
      {"examples", examples}, {"picture", picture}, {"vision", vision}};
  return example::run([&] {
    if (argc != 5) throw Error("expected a command, a folder, an input and an output");
    io::save_safetensors(commands.at(argv[1])(argv[2], io::load_safetensors(argv[3])), argv[4]);
  });
}
