#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

struct Pretrained : nn::Module {
  nn::Embedding& words = child("words", nn::Embedding(5, 4, {.padding_idx = 0}));
  nn::TransformerEncoderLayer& layer =
      child("layer", nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 3, .dropout = 0}));
  Variable operator()(const Variable& ids) const { return layer(words(ids)); }
};

}  // namespace

TEST_CASE("weights that were never initialised are NaN, and their layers refuse calls") {
  auto model = nn::skip_init<Pretrained>();
  const Variable ids = ints({0, 3});
  CHECK(all(isnan(model.layer.linear1.weight)).item<bool>());
  CHECK_REFUSED(model(ids), "Embedding \"words\" was made under SkipInit");
  model.to(DType::float64);
  CHECK_REFUSED(model(ids), "its weight has not been loaded");

  Pretrained source;
  source.to(DType::float64);
  StateDict state = source.state_dict();
  state.erase("layer.linear2.bias");
  model.load_state_dict(state, {.strict = false});
  CHECK_REFUSED(model(ids), "\"layer.linear2\" was made under SkipInit, and its bias");
  model.layer.linear2.bias.detach().copy_(source.layer.linear2.bias.detach());
  CHECK(numbers(model(ids)) == numbers(source(ids)));

  const nn::SkipInit skip;
  CHECK_REFUSED(nn::EmbeddingBagCollection({{"a", 5, 2}})({ids.reshape({1, 2})}),
                "not been loaded");
}

TEST_CASE("SkipInit leaves constants, later draws and other scopes as they were") {
  manual_seed(3);
  const Pretrained drawn;
  const Variable next = randn({3});
  manual_seed(3);
  const auto skipped = nn::skip_init<Pretrained>();
  CHECK(numbers(randn({3})) == numbers(next));
  CHECK(numbers(skipped.layer.norm1.weight) == numbers(drawn.layer.norm1.weight));

  const nn::SkipInit skip;
  const Variable x = zeros({2, 2});
  nn::init::orthogonal_(x);
  CHECK(all(isnan(x)).item<bool>());
  const nn::SkipInit resume(false);
  CHECK(all(isfinite(nn::Linear(2, 2)(ones({2})))).item<bool>());
}
