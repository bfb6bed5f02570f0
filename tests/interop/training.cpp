#include "tests/interop/training.hpp"

#include <ember.hpp>
#include <map>
#include <vector>

using namespace ember;

namespace {

constexpr int steps = 50;

/// `loss_of` takes a batch, and `update` follows each backward.
void follow(const std::string& folder, nn::Module& model,
            FunctionRef<Variable(const StateDict&)> loss_of, FunctionRef<void()> update) {
  model.to(DType::float64);
  model.load_state_dict(io::load_safetensors(folder + "/start.safetensors"));
  const StateDict batches = io::load_npz(folder + "/batches.npz");
  std::vector<double> losses;
  for (int step = 0; step < steps; ++step) {
    StateDict batch;
    for (const auto& [name, all] : batches) batch[name] = all[step % all.size(0)];
    model.zero_grad();
    const Variable loss = loss_of(batch);
    loss.backward();
    update();
    losses.push_back(loss.item<double>());
  }
  io::save_npy(from_values(losses), folder + "/losses.npy");
  io::save_safetensors(model.state_dict(), folder + "/trained.safetensors");
}

void follow_classifier(const std::string& folder, nn::Sequential& model,
                       optim::Optimizer& optimizer, optim::LRScheduler schedule) {
  follow(
      folder, model,
      [&](const StateDict& batch) { return cross_entropy(model(batch.at("x")), batch.at("y")); },
      [&] { optimizer.step(), schedule.step(); });
}

void mlp(const std::string& folder) {
  nn::Sequential model(nn::Linear(10, 32), nn::ReLU(), nn::Linear(32, 16), nn::Tanh(),
                       nn::Linear(16, 4));
  optim::SGD optimizer({{model.at<nn::Linear>(0).parameters()},
                        {model.at<nn::Linear>(2).parameters(), {.weight_decay = 0}},
                        {model.at<nn::Linear>(4).parameters(), {.lr = 0.2}}},
                       {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true});
  follow_classifier(folder, model, optimizer, optim::StepLR(optimizer, 20, {.gamma = 0.5}));
}

void cnn(const std::string& folder) {
  nn::Sequential model(nn::Conv2d(2, 6, 3, {.padding = 1}), nn::BatchNorm2d(6), nn::ReLU(),
                       nn::MaxPool2d(2), nn::Conv2d(6, 8, 3), nn::BatchNorm2d(8), nn::ReLU(),
                       nn::Flatten(), nn::Linear(32, 4));
  optim::SGD optimizer(model.parameters());
  follow_classifier(folder, model, optimizer, optim::OneCycleLR(optimizer, 0.05, steps));
}

struct Tagger : nn::Module {
  nn::Embedding& words = child("words", nn::Embedding(20, 6));
  nn::LSTM& lstm =
      child("lstm", nn::LSTM(6, 8, {.num_layers = 2, .batch_first = true, .bidirectional = true}));
  nn::Linear& head = child("head", nn::Linear(16, 4));

  Variable operator()(const Variable& ids, const Variable& lengths) const {
    const auto [output, h_n, c_n] = lstm(words(ids), {.lengths = lengths});
    return head(output.mean(1) + cat({h_n[-2], c_n[-1]}, 1));
  }
};

void lstm(const std::string& folder) {
  Tagger model;
  optim::Adam optimizer(model.parameters(), {.lr = 0.03});
  optim::ExponentialLR schedule(optimizer, 0.99);
  follow(
      folder, model,
      [&](const StateDict& batch) {
        return cross_entropy(model(batch.at("ids"), batch.at("lengths")), batch.at("y"));
      },
      [&] {
        optim::clip_grad_norm(model.parameters(), 0.5);
        optimizer.step();
        schedule.step();
      });
}

struct LanguageModel : nn::Module {
  using Layer = nn::TransformerEncoderLayer;

  nn::Embedding& words = child("words", nn::Embedding(20, 16));
  nn::Embedding& places = child("places", nn::Embedding(7, 16));
  nn::ModuleList<Layer>& layers = child("layers", nn::ModuleList<Layer>());
  nn::Linear& head = child("head", nn::Linear(16, 20));

  LanguageModel() {
    for (const bool norm_first : {true, false}) {
      layers.push_back(Layer(16, 4,
                             {.dim_feedforward = 24,
                              .dropout = 0,
                              .activation = nn::TransformerActivation::gelu,
                              .batch_first = true,
                              .norm_first = norm_first}));
    }
    head.weight = words.weight;
  }
  Variable operator()(const Variable& ids) const {
    Variable x = words(ids) + places.weight;
    for (const Layer& layer : layers) x = layer(x, {.is_causal = true});
    return head(x);
  }
};

void transformer(const std::string& folder) {
  LanguageModel model;
  Variables matrices;
  Variables vectors;
  for (const Variable& parameter : model.parameters())
    (parameter.dim() > 1 ? matrices : vectors).push_back(parameter);
  optim::AdamW optimizer({{matrices}, {vectors, {.weight_decay = 0}}},
                         {.lr = 0.02, .betas = {0.9, 0.95}, .weight_decay = 0.1});
  optim::SequentialLR schedule(
      optimizer,
      {optim::LinearLR(optimizer, {.start_factor = 0.1, .total_iters = 10}),
       optim::CosineAnnealingLR(optimizer, 40)},
      {10});
  follow(
      folder, model,
      [&](const StateDict& batch) {
        const Variable& ids = batch.at("ids");
        return cross_entropy(model(ids.slice(1, 0, -1)).flatten(0, 1), ids.slice(1, 1).flatten());
      },
      [&] { optimizer.step(), schedule.step(); });
}

struct Bags : nn::Module {
  nn::EmbeddingBag& words = child("words", nn::EmbeddingBag(200, 8, {.sparse = true}));
  nn::Linear& head = child("head", nn::Linear(8, 4));
};

void bags(const std::string& folder) {
  Bags model;
  optim::SparseAdam sparse(model.words.parameters(), {.lr = 0.05});
  optim::Adagrad dense(model.head.parameters(), {.lr = 0.1});
  follow(
      folder, model,
      [&](const StateDict& batch) {
        const Variable logits = model.head(model.words(batch.at("ids"), batch.at("offsets")));
        return cross_entropy(logits, batch.at("y"));
      },
      [&] { sparse.step(), dense.step(); });
}

}  // namespace

void train(const std::string& name, const std::string& folder) {
  const std::map<std::string, void (*)(const std::string&)> models = {
      {"mlp", mlp}, {"cnn", cnn}, {"lstm", lstm}, {"transformer", transformer}, {"bags", bags}};
  models.at(name)(folder);
}
