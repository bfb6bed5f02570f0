// What a compiled function follows without being told.

#include <thread>

#include "tests/compile/twins.hpp"

namespace ember::test {
namespace {

struct Training {
  Classifier model;
  optim::AdamW optimizer{model.parameters(), {.lr = 0.01}};
  DType dtype = DType::float32;
};

/// Trains, and makes a change after 6, 12 and 18 steps.
void check_follows(const std::function<void(Training&, int round)>& change) {
  const CompileStats stats = Twin::check([&](Twin& twin) {
    Training training;
    const auto step = twin.step(training.model.step_with(training.optimizer));
    for (int i = 1; i <= 24; ++i) {
      Variables batch = Classifier::batch();
      step({batch[0].to(training.dtype), batch[1]});
      twin.note(training.model);
      if (i % 6 == 0) change(training, i / 6);
    }
  });
  CHECK(stats.replays >= 10);
}

TEST_CASE("a replay follows an optimizer's options") {
  check_follows([](Training& t, int round) {
    t.optimizer.set_options({.lr = 0.1 / round, .weight_decay = 0.3 * round});
  });
}

TEST_CASE("a replay follows train and eval") {
  check_follows([](Training& t, int round) { t.model.train(round % 2 == 0); });
  check_follows([](Training& t, int round) { t.model.drop.train(round % 2 == 0); });
}

TEST_CASE("a replay follows freezing") {
  check_follows(
      [](Training& t, int round) { t.model.hidden.weight.requires_grad_(round % 2 == 0); });
}

TEST_CASE("a replay follows a seed") {
  check_follows([](Training& /*t*/, int round) { manual_seed(round); });
}

TEST_CASE("a replay follows to") {
  check_follows([](Training& t, int round) {
    t.model.to(t.dtype = round % 2 == 0 ? DType::float32 : DType::float64);
  });
}

TEST_CASE("a replay follows loaded state") {
  check_follows(
      [](Training& t, int /*round*/) { t.model.load_state_dict(Classifier().state_dict()); });
  check_follows([](Training& t, int /*round*/) {
    t.optimizer.load_state_dict(optim::AdamW(t.model.parameters()).state_dict());
  });
}

TEST_CASE("a replay follows a replaced buffer") {
  check_follows([](Training& t, int /*round*/) { t.model.norm.running_mean = randn({16}); });
}

TEST_CASE("sampling replays, with its gradients") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable image = randn({2, 3, 5, 6}).requires_grad_();
    const Variable shift = randn({2}).requires_grad_();
    const StepFunction step = twin.step([&](const Variables& in) {
      const Variable warped = grid_sample(image, in[0] + shift / 4);
      const Variable logits = interpolate(warped, {.size = {3, 9}, .mode = Interpolation::cubic});
      return grad(cross_entropy(logits, in[1]), {image, shift});
    });
    for (int round = 0; round < 8; ++round) step({randn({2, 4, 5, 2}), randint(0, 3, {2, 3, 9})});
  });
  CHECK(stats.replays > 0);
}

TEST_CASE("every optimizer replays, with clipping and a schedule inside the step") {
  using Make = std::function<std::unique_ptr<optim::Optimizer>(const Variables&)>;
  const std::vector<Make> makers{
      [](const Variables& p) {
        return std::make_unique<optim::SGD>(
            p, optim::SGD::Options{.lr = 0.1, .momentum = 0.9, .dampening = 0.1});
      },
      [](const Variables& p) { return std::make_unique<optim::Adam>(p); },
      [](const Variables& p) { return std::make_unique<optim::Adagrad>(p); },
      [](const Variables& p) { return std::make_unique<optim::RMSprop>(p); }};
  for (const Make& make : makers) {
    const CompileStats stats = Twin::check([&](Twin& twin) {
      const Classifier model;
      const auto optimizer = make(model.parameters());
      optim::CosineAnnealingLR schedule(*optimizer, 20);
      const auto step = twin.step([&](const Variables& in) {
        const Variable loss = cross_entropy(model(in[0]), in[1]);
        optimizer->zero_grad();
        loss.backward();
        const Variable norm =
            optim::clip_grad_norm(model.parameters(), 0.1, {.error_if_nonfinite = true});
        optimizer->step();
        schedule.step();
        return Variables{loss, norm};
      });
      for (int i = 0; i < 20; ++i) step(Classifier::batch());
      twin.note(model);
    });
    CHECK(stats.replays == 15);
    CHECK(stats.captures == 4);
    CHECK(stats.eager_calls == 1);
  }
}

TEST_CASE("gradients accumulate over replays, and a gradient that is held stays as it was") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    Classifier model;
    optim::SGD optimizer(model.parameters(), {.lr = 0.1});
    const auto accumulate = twin.step([&](const Variables& in) {
      const Variable loss = cross_entropy(model(in[0]), in[1]);
      loss.backward();
      return loss;
    });
    const auto update = twin.step([&](const Variables& /*in*/) {
      optimizer.step();
      optimizer.zero_grad();
      return Variables();
    });
    for (int i = 1; i <= 48; ++i) {
      const Variable held = i % 4 == 3 ? model.head.bias.grad() : Variable();
      accumulate(Classifier::batch());
      twin.note(held);
      twin.note(model);
      if (i % 4 == 0) update({});
    }
  });
  CHECK(stats.replays >= 40);
}

TEST_CASE("packed weights and casts follow every kind of write") {
  for (const bool mixed : {false, true}) {
    const CompileStats stats = Twin::check([&](Twin& twin) {
      nn::Sequential model(nn::Conv2d(16, 32, 3, {.padding = 1}), nn::ReLU(), nn::Flatten(),
                           nn::Linear(32 * 64, 96));
      const Variable weight = model.parameters()[0];
      const Variable last = model.parameters()[2];
      optim::SGD optimizer(model.parameters(), {.lr = 0.01});
      const Autocast scope({.enabled = mixed});
      const auto predict = twin.step(
          [&](const Variables& in) {
            const NoGrad no_grad;
            return model(in[0]);
          },
          {.check_every = 1000});
      const auto train = twin.step([&](const Variables& in) {
        optimizer.zero_grad();
        square(model(in[0])).mean().backward();
        optimizer.step();
        return Variables();
      });
      const auto images = [] { return Variables{randn({24, 16, 8, 8})}; };
      for (int i = 0; i < 4; ++i) predict(images());
      for (int i = 0; i < 5; ++i) {
        train(images());
        predict(images());
      }
      last.detach() *= 2;
      predict(images());
      weight.detach().span<float>()[5] = 3;
      predict(images());
      const auto open = last.detach().span<float>();
      for (int i = 0; i < 4; ++i) {
        open[i] = 7;
        predict(images());
      }
    });
    CHECK(stats.replays >= 9);
  }
}

TEST_CASE("a replay follows grad mode, Autocast, shapes, strides and dtypes") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable w = randn({5, 5}).requires_grad_();
    const auto step = twin.step([&](const Variables& in) {
      const Variable y = tanh(matmul(in[0].to(w.dtype()), w));
      return Variables{y.detach(), y.requires_grad() ? grad(y.sum(), {w})[0] : Variable()};
    });
    for (int i = 0; i < 36; ++i) {
      const int kind = i % 6;
      const EnableGrad mode(kind != 1);
      const Autocast mixed({.enabled = kind == 2});
      const Variable x = randn({kind == 3 ? 2 : 5, 5});
      step({kind == 4 ? x.t() : kind == 5 ? x.to(DType::float64) : x});
    }
  });
  CHECK(stats.replays == 23);
}

TEST_CASE("a replay follows a replaced parameter and an added layer") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::Sequential model(nn::ReLU{});
    nn::Linear layer(4, 4);
    const NoGrad no_grad;
    const auto step = twin.step([&](const Variables& in) { return model(layer(in[0])); });
    for (int i = 1; i <= 18; ++i) {
      step({randn({2, 4})});
      if (i == 6) layer.weight = randn({4, 4}).requires_grad_();
      if (i == 12) model.push_back(nn::Linear(4, 2));
    }
  });
  CHECK(stats.replays == 11);
}

TEST_CASE("a replay follows a list that was empty, a member that was undefined, and a swap") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    nn::ModuleList<nn::Linear> layers;
    struct Shifted : nn::Module {
      nn::Linear& layer = child("layer", nn::Linear(3, 3));
      nn::Linear& spare = child("spare", nn::Linear(3, 3, {.bias = false}));
    } model;
    optim::SGD used(model.parameters(), {.lr = 0.1});
    optim::SGD other(model.parameters(), {.lr = 0.5});
    const auto step = twin.step([&](const Variables& in) {
      used.zero_grad();
      Variable x = model.layer(in[0]);
      for (const nn::Linear& layer : layers) x = layer(x);
      if (model.spare.bias.defined()) x = x + model.spare.bias;
      square(x).mean().backward();
      used.step();
      return x.detach();
    });
    for (int i = 1; i <= 24; ++i) {
      step({randn({2, 3})});
      if (i == 6) layers.emplace_back(3, 3).weight.requires_grad_(false);
      if (i == 12) model.spare.bias = ones({3});
      if (i == 18) std::swap(used, other);
    }
  });
  CHECK(stats.replays >= 13);
}

TEST_CASE("a result keeps its retained gradient, and a local generator its draws") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable w = randn({3}).requires_grad_();
    const auto step = twin.step([&](const Variables& in) {
      Generator local(7);
      const Variable first = rand({3});
      const Variable y = in[0] * w * first;
      y.retain_grad();
      (y * y * rand({3}, {.generator = &local})).sum().backward();
      return y;
    });
    for (int i = 0; i < 7; ++i) {
      const Variable x = ones({3}) + i;
      manual_seed(i < 3 ? 7 : i);
      twin.note(step({x})[0].grad());
    }
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("a write moves the version of the input that it went to") {
  const auto step = compile([](const Variables& in) { in[1].copy_(in[0]); });
  for (int i = 0; i < 10; ++i) {
    const Variable a = ones({2, 2});
    const Variable b = i < 5 ? a : ones({2, 2});
    const Variable loss = (ones({2, 2}).requires_grad_() * b).sum();
    step({a[0], b[1]});
    CHECK_REFUSED(loss.backward(), "has since been changed");
  }
  CHECK(step.stats().replays == 5);
}

TEST_CASE("a function may set modes, freeze and unfreeze, and ask for its input's gradient") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    Classifier model;
    const auto step = twin.step([&](const Variables& in) {
      model.train();
      model.head.weight.requires_grad_(false);
      cross_entropy(model(in[0].requires_grad_()), in[1]).backward();
      return in[0].grad();
    });
    for (int i = 0; i < 7; ++i) {
      model.eval();
      model.zero_grad();
      model.head.weight.requires_grad_();
      const Variables batch = Classifier::batch();
      CHECK(step(batch)[0].is_same(batch[0].grad()));
      twin.note(batch[0]);
      twin.note(model);
      CHECK(model.drop.is_training());
    }
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("own generators, attention's dropout and checkpoints draw anew in each replay") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    Generator own(5);
    const Variable w = randn({2, 6, 8}).requires_grad_();
    const auto step = twin.step([&](const Variables& in) {
      const Variable noisy = w + randn({8}, {.generator = &own});
      const Variable kept =
          checkpoint([](const Variable& x) { return dropout(sin(x), {.p = 0.5}); }, noisy);
      const Variable y = scaled_dot_product_attention(kept, in[0], in[0], {.dropout_p = 0.3});
      return Variables{grad(square(y).sum(), {w})[0], randperm(7), bernoulli(sigmoid(in[0]))};
    });
    for (int i = 0; i < 7; ++i) step({randn({2, 6, 8})});
  });
  CHECK(stats.replays == 4);
}

TEST_CASE("inputs may overlap, be written to, and be what the function captured") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const Variable data = randn({40, 6});
    const auto shifted = twin.step([](const Variables& in) { return in[0] * in[1]; });
    for (int i = 0; i < 7; ++i) shifted({data[i].slice(0, 0, 5), data[i].slice(0, 1)});
    for (int i = 0; i < 7; ++i) shifted({data[i].slice(0, 0, 5), data[3 * i].slice(0, 1)});
    const auto within = twin.step([](const Variables& in) { return in[0].sum() * in[1]; });
    for (int i = 0; i < 7; ++i) within({data[i], data[i].narrow(0, i < 5 ? 1 : 3, 2)});

    const auto written = twin.step([](const Variables& in) {
      const Variable before = in[1] + 1;
      in[0] *= 2;
      return before + in[1];
    });
    for (int i = 0; i < 6; ++i) written({data[i], data[i + 10]});
    for (int i = 0; i < 6; ++i) written({data[i], data[i]});
    twin.note(data);

    const Variable x = randn({3});
    const auto captures = twin.step([&](const Variables& in) { return in[0] - 2 * x; });
    for (int i = 0; i < 5; ++i) captures({x});
    for (int i = 0; i < 5; ++i) captures({randn({3})});
    captures({x});
  });
  CHECK(stats.replays >= 20);
}

TEST_CASE("results are never overwritten, and views stay views") {
  const Variable w = randn({3}).requires_grad_();
  const auto step = compile([&](const Variables& in) {
    return Variables{in[0] * 2, in[0].slice(0, 1), w, ones({2}), Variable()};
  });
  std::vector<Variables> results;
  Variables inputs;
  for (int i = 0; i < 7; ++i) results.push_back(step({inputs.emplace_back(full({3}, i * 1.0))}));
  CHECK(step.stats().replays == 4);
  for (int i = 0; i < 7; ++i) {
    CHECK(numbers(results[i][0]) == Numbers(3, 2 * i));
    CHECK(results[i][2].is_same(w));
    CHECK(numbers(results[i][3] += 1) == Numbers{2, 2});
    CHECK(!results[i][4].defined());
    results[i][1] += w.slice(0, 1);
    CHECK(inputs[i].requires_grad());
  }
}

TEST_CASE("a compiled function may call another") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    const auto inner = compile([](const Variables& in) { return exp(in[0]); });
    for (int i = 0; i < 5; ++i) (void)inner({randn({3})});
    const auto outer = twin.step([&](const Variables& in) { return inner({in[0] + 1}) * 2; });
    for (int i = 0; i < 6; ++i) outer({randn({3})});
  });
  CHECK(stats.replays == 3);
}

TEST_CASE("threads may share a compiled function, or a model" * doctest::test_suite("threads")) {
  const nn::Linear model(32, 32);
  const auto predict = [&](const Variables& in) {
    const NoGrad no_grad;
    return relu(model(in[0]));
  };
  const auto shared = compile(predict);
  std::array<int, 3> right{};
  {
    std::vector<std::jthread> threads;
    for (int& count : right) {
      threads.emplace_back([&] {
        const auto own = compile(predict);
        for (int i = 0; i < 40; ++i) {
          const Variables x{randn({20, 32})};
          const Numbers expected = numbers(predict(x));
          count += numbers(shared(x)) == expected && numbers(own(x)) == expected ? 1 : 0;
        }
      });
    }
  }
  CHECK(right == std::array{40, 40, 40});
}

}  // namespace
}  // namespace ember::test
