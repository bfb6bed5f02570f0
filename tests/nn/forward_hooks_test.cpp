#include <string>
#include <vector>

#include "tests/compile/twins.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// A user's module, which knows nothing of hooks.
struct Doubler : nn::Module {
  Variable operator()(const Variable& x) const { return 2 * x; }
};

/// A user's module with the call operator of a layer inside its own.
struct Residual : nn::Sequential {
  Residual() { push_back(Doubler()); }
  Variable operator()(const Variable& x) const { return x + Sequential::operator()(x); }
};

struct HookedSum : nn::Module {
  HookedSum() { enable_hooks(); }
  Variable operator()(const Variable& x, const Variable& y) const {
    return with_hooks([](const Variable& a, const Variable& b) { return a + b; }, x, y);
  }
};

Variable plus_one(const nn::Module& /*module*/, const Variables& /*inputs*/, const Variable& y) {
  return y + 1;
}

/// Whether a hook sees one call, with its first input, and replaces its result.
template <class Layer, class... Rest>
bool runs_hooks(Layer layer, const Variable& x, const Rest&... rest) {
  layer.eval();
  const Variable plain = layer(x, rest...);
  int calls = 0;
  layer.register_forward_hook(
      [&](const nn::Module& module, const Variables& in, const Variable& y) {
        calls += &module == &layer && in[0].is_same(x) ? 1 : 2;
        return y + 1;
      });
  return numbers(layer(x, rest...)) == numbers(plain + 1) && calls == 1;
}

}  // namespace

TEST_CASE("named_modules lists each parent before its children") {
  nn::Sequential model(nn::Linear(2, 2), nn::Sequential(nn::ReLU(), nn::Linear(2, 2)));
  std::vector<std::string> names;
  for (const auto& [name, module] : model.named_modules()) {
    names.push_back(name);
    CHECK(&module == (name.empty() ? &model : &model.get_submodule(name)));
  }
  CHECK(names == std::vector<std::string>{"", "0", "1", "1.0", "1.1"});
  CHECK(model.named_children().size() == 2);
}

TEST_CASE("every kind of layer runs its forward hooks") {
  const Variable x = randn({2, 4, 4, 4});
  const Variable rows = randn({3, 2, 4});
  const Variable ids = ints({0, 2, 1, 1}).reshape({2, 2});
  CHECK(runs_hooks(nn::Linear(4, 3), x));
  CHECK(runs_hooks(nn::QuantizedLinear::from_float(nn::Linear(4, 3)), x));
  CHECK(runs_hooks(nn::Conv2d(4, 2, 3), x));
  CHECK(runs_hooks(nn::ConvTranspose2d(4, 2, 3), x));
  CHECK(runs_hooks(nn::BatchNorm2d(4), x));
  CHECK(runs_hooks(nn::InstanceNorm3d(2), x));
  CHECK(runs_hooks(nn::GroupNorm(2, 4), x));
  CHECK(runs_hooks(nn::LayerNorm({4}), x));
  CHECK(runs_hooks(nn::RMSNorm({4}), x));
  CHECK(runs_hooks(nn::ReLU(), x));
  CHECK(runs_hooks(nn::Mish(), x));
  CHECK(runs_hooks(nn::Softmax(), x));
  CHECK(runs_hooks(nn::PReLU(), x));
  CHECK(runs_hooks(nn::Identity(), x));
  CHECK(runs_hooks(nn::Dropout(), x));
  CHECK(runs_hooks(nn::Dropout2d(), x));
  CHECK(runs_hooks(nn::PixelShuffle(2), x));
  CHECK(runs_hooks(nn::Flatten(), x));
  CHECK(runs_hooks(nn::Upsample({.size = 8}), x));
  CHECK(runs_hooks(nn::MaxPool2d(2), x));
  CHECK(runs_hooks(nn::AdaptiveAvgPool2d(1), x));
  const auto [maxima, places] = nn::MaxPool2d(2).with_indices(x);
  CHECK(runs_hooks(nn::MaxUnpool2d(2), maxima, places));
  CHECK(runs_hooks(nn::Embedding(3, 4), ids));
  CHECK(runs_hooks(nn::EmbeddingBag(3, 4), ids));
  CHECK(runs_hooks(nn::QuantizedEmbeddingBag::from_float(nn::EmbeddingBag(3, 4)), ids));
  CHECK(runs_hooks(nn::MultiheadAttention(4, 2), rows, rows, rows));
  const nn::TransformerLayerOptions small{.dim_feedforward = 8};
  CHECK(runs_hooks(nn::TransformerEncoderLayer(4, 2, small), rows));
  CHECK(runs_hooks(nn::TransformerDecoderLayer(4, 2, small), rows, rows));
  CHECK(runs_hooks(nn::TransformerEncoder({4, 2, small}, 2), rows));
  CHECK(runs_hooks(nn::Sequential(nn::ReLU(), Doubler()), x));
  CHECK(runs_hooks(HookedSum(), x, x));

  nn::EmbeddingBagCollection tables({{"a", 3, 4}, {"b", 3, 2}});
  const Variable pooled = tables({ids, ids});
  tables.register_forward_hook(plus_one);
  CHECK(numbers(tables({ids, ids})) == numbers(pooled + 1));
  CHECK_REFUSED(tables["a"].register_forward_hook(plus_one), "would never run");

  nn::MaxPool2d pool(2);
  pool.register_forward_hook(plus_one);
  CHECK(numbers(pool.with_indices(x).values) == numbers(maxima + 1));
}

TEST_CASE("hooks run in order, replace inputs and outputs, and come off") {
  HookedSum sum;
  const Variable one = ones({}, {.requires_grad = true});
  auto first = sum.register_forward_hook(plus_one);
  sum.register_forward_hook([](auto&, auto&, const Variable& y) { return y * 10; },
                            {.prepend = true});
  CHECK(sum(one, one).item() == 21);
  sum.register_forward_pre_hook([](auto&, const Variables& in) { return in[0] * 3; });
  sum.register_forward_pre_hook([](auto&, const Variables& in) { return Variables{in[0], in[0]}; });
  CHECK(sum(one, one).item() == 61);
  first.remove();
  CHECK_FALSE(first.is_registered());

  HookedSum moved = std::move(sum);
  moved(one, one).backward();
  CHECK(one.grad().item() == 60);
  moved.register_forward_pre_hook([](auto&, const Variables& in) { return Variables{in[0]}; });
  CHECK_REFUSED(moved(one, one), "must return all 2 of its inputs");

  nn::ReLU layer;
  nn::ForwardHookHandle once;
  once = layer.register_forward_hook(
      [&](auto&, auto&, const Variable& y) { return once.remove(), y + 1; });
  CHECK(layer(one).item() == 2);
  CHECK(layer(one).item() == 1);
}

TEST_CASE("a hook that leaves a temporary input alone sees it as it was") {
  nn::ReLU layer;
  double seen = 0;
  layer.register_forward_hook([&](auto&, const Variables& in, auto&) { seen = in[0].item(); });
  CHECK(layer(full({1}, -2.0)).item() == 0);
  CHECK(seen == -2);
}

TEST_CASE("a Sequential runs the hooks of a user's module, which are refused elsewhere") {
  CHECK_REFUSED(Doubler().register_forward_hook(plus_one), "Doubler would never run");
  CHECK_REFUSED(Residual().register_forward_hook(plus_one), "Residual would never run");
  CHECK_REFUSED(nn::ModuleList<nn::ReLU>().register_forward_pre_hook([](auto&, auto&) {}),
                "register_forward_pre_hook");

  nn::Sequential model(Doubler(), Residual(), nn::ReLU{});
  for (const auto& [name, module] : model.named_children()) module.register_forward_hook(plus_one);
  CHECK(model(ones({})).item() == (2 + 1) * 3 + 1 + 1);
}

TEST_CASE("no replay skips a hook") {
  const Warnings warnings;
  nn::ReLU layer;  // it has no parameter or mode by which a capture could know it
  nn::Sequential model(Doubler{});
  for (nn::Module* hooked : {static_cast<nn::Module*>(&layer), &model.get_submodule("0")}) {
    auto step = compile([&](const Variables& in) { return model(layer(in[0])); });
    const auto replays_in = [&](int calls) {
      const std::int64_t before = step.stats().replays;
      for (int i = 0; i < calls; ++i) (void)step({randn({3})});
      return step.stats().replays - before;
    };
    CHECK(replays_in(6) > 0);
    int calls = 0;
    auto handle = hooked->register_forward_hook([&](auto&, auto&, auto&) { ++calls; });
    CHECK(replays_in(6) == 0);
    CHECK(calls == 6);
    handle.remove();
    CHECK(replays_in(6) > 0);
  }
  CHECK(warnings.count() > 0);
}

TEST_CASE("a replayable hook is replayed from when it is added until it is removed") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::Tanh layer;
    const auto step = twin.step([&](const Variables& in) { return layer(in[0]); });
    nn::ForwardHookHandle handle;
    for (int i = 0; i < 21; ++i) {
      if (i == 7) handle = layer.register_forward_hook(plus_one, {.replayable = true});
      if (i == 14) handle.remove();
      step({randn({3})});
    }
  });
  CHECK(stats.replays >= 10);
}
