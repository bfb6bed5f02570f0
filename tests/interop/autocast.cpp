#include "tests/interop/autocast.hpp"

#include <ember.hpp>
#include <map>

using namespace ember;

namespace {

using In = const StateDict&;

void compare(const std::string& folder, nn::Module& model, FunctionRef<Variable(In)> forward) {
  model.load_state_dict(io::load_npz(folder + "/weights.npz"));
  StateDict inputs = io::load_npz(folder + "/inputs.npz");
  const Variable upstream = inputs.extract("upstream").mapped();
  for (const auto& [name, x] : inputs) x.requires_grad_(is_floating(x.dtype()));

  Variable output;
  {
    const Autocast mixed;
    output = forward(inputs);
  }
  output.backward(upstream);

  StateDict results{{"output", output.detach().to(DType::float32)}};
  for (const auto& [name, x] : model.named_parameters()) results[name] = to_dense(x.grad());
  for (const auto& [name, x] : inputs) {
    if (x.requires_grad()) results[name] = x.grad();
  }
  io::save_npz(results, folder + "/results.npz");
}

void compare_function(const std::string& folder, FunctionRef<Variable(In)> forward) {
  nn::Module none;
  compare(folder, none, forward);
}

void products(const std::string& folder) {
  compare_function(folder, [](In in) {
    return matmul(linear(in.at("x"), in.at("weight"), in.at("bias")), in.at("right"));
  });
}

void attention(const std::string& folder) {
  compare_function(folder, [](In in) {
    return scaled_dot_product_attention(in.at("query"), in.at("key"), in.at("value"),
                                        {.attn_mask = in.at("mask"), .enable_gqa = true});
  });
}

void losses(const std::string& folder) {
  compare_function(folder, [](In in) {
    const Variable logits = linear(in.at("x"), in.at("weight"));
    const Variable shares = sigmoid(in.at("target"));
    return stack(
        {cross_entropy(logits, in.at("labels"), {.reduction = Reduction::none}),
         binary_cross_entropy_with_logits(logits, shares, {.reduction = Reduction::none}).mean(1),
         mse_loss(logits, shares, {.reduction = Reduction::none}).mean(1),
         log_softmax(logits, 1).mean(1), logsumexp(logits, 1), var(logits, 1)});
  });
}

void convolutions(const std::string& folder) {
  nn::Sequential model(nn::Conv2d(16, 32, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(32),
                       nn::SiLU(), nn::Conv2d(32, 32, 3, {.stride = 2, .groups = 32}),
                       nn::GroupNorm(4, 32), nn::GELU(), nn::Conv2d(32, 64, 1), nn::AvgPool2d(2),
                       nn::ConvTranspose2d(64, 32, 3, {.stride = 2}));
  compare(folder, model, [&](In in) { return model(in.at("x")); });
}

void shared_layer(const std::string& folder) {
  nn::TransformerEncoderLayer layer(64, 4,
                                    {.dim_feedforward = 128,
                                     .dropout = 0,
                                     .activation = nn::TransformerActivation::gelu,
                                     .batch_first = true,
                                     .norm_first = true});
  compare(folder, layer, [&](In in) {
    return layer(layer(in.at("x"), {.is_causal = true}), {.is_causal = true});
  });
}

template <class Layer>
void recurrent(const std::string& folder) {
  Layer layer(32, 64, {.num_layers = 2});
  compare(folder, layer, [&](In in) { return layer(in.at("x")).output; });
}

void sparse_bags(const std::string& folder) {
  nn::Sequential model;
  model.push_back("words", nn::EmbeddingBag(200, 64, {.sparse = true}));
  model.push_back("head", nn::Linear(64, 64));
  compare(folder, model, [&](In in) { return model(in.at("ids")); });
}

}  // namespace

void run_under_autocast(const std::string& name, const std::string& folder) {
  const std::map<std::string, void (*)(const std::string&)> cases = {
      {"products", products},         {"attention", attention},      {"losses", losses},
      {"convolutions", convolutions}, {"transformer", shared_layer}, {"lstm", recurrent<nn::LSTM>},
      {"gru", recurrent<nn::GRU>},    {"bags", sparse_bags}};
  cases.at(name)(folder);
}
