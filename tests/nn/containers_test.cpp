#include <string>

#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

TEST_CASE("a ModuleDict keeps modules by name, in order") {
  nn::ModuleDict<nn::Linear> heads;
  const nn::Linear& topic = heads.insert("topic", nn::Linear(2, 3));
  heads.insert("mood", {2, 1});
  std::string names;
  for (const auto& [name, head] : heads) names += name + std::to_string(head.weight.size(0));
  CHECK(names == "topic3mood1");
  CHECK(&heads["topic"] == &topic);
  CHECK(heads.state_dict().contains("mood.bias"));
  CHECK_FALSE(heads.contains("other"));
  CHECK_REFUSED(heads["other"], "no module \"other\"");
  CHECK_REFUSED(heads.insert("mood", {2, 1}), "registered twice");
  CHECK(heads.size() == 2);

  nn::ModuleDict<> mixed;
  mixed.insert("act", nn::ReLU());
  CHECK(mixed.at<nn::ReLU>("act")(full({}, -1.0)).item() == 0);
  CHECK_REFUSED(mixed.at<nn::Tanh>("act"), "another type");
}

TEST_CASE("a TransformerEncoder applies copies of its layer, and then its norm") {
  nn::TransformerEncoderLayer layer(
      4, 2, {.dim_feedforward = 3, .dropout = 0, .batch_first = true, .norm_first = true});
  layer.to(DType::float64);
  const nn::TransformerEncoder encoder(layer, 2, nn::LayerNorm(4, {.dtype = DType::float64}));
  const Variable x = randn({2, 3, 4}, {.dtype = DType::float64});
  const nn::AttentionMasks masks{.is_causal = true};
  CHECK(check_close(encoder(x, masks), layer_norm(layer(layer(x, masks), masks), 4)));
  CHECK(encoder.num_parameters() == 2 * layer.num_parameters() + 8);
  CHECK(encoder.state_dict().contains("layers.1.self_attn.in_proj_weight"));
  CHECK(encoder.state_dict().contains("norm.bias"));
  CHECK_REFUSED(nn::TransformerEncoder(layer, 0), "num_layers");

  layer.eval();
  layer.linear1.requires_grad_(false);
  const nn::TransformerEncoder frozen(layer, 1);
  CHECK(!frozen.layers[0].is_training());
  CHECK(!frozen.layers[0].linear1.weight.requires_grad());
  CHECK(frozen.layers[0].linear2.weight.requires_grad());
}
