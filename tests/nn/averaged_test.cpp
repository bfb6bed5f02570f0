#include "tests/compile/twins.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// Updates the average with models whose weight and running mean are each of these numbers.
void take_in(const nn::AveragedModel<nn::BatchNorm1d>& average, const Numbers& values) {
  const nn::BatchNorm1d model(1);
  for (const double value : values) {
    nn::init::constant_(model.weight, value);
    model.running_mean.fill_(value);
    model.num_batches_tracked += 1;
    average.update_parameters(model);
  }
}

}  // namespace

TEST_CASE("an average is equal or exponential, and starts as a copy") {
  const nn::AveragedModel equal(nn::BatchNorm1d(1, {.dtype = DType::float64}));
  take_in(equal, {2, 4, 9});
  CHECK(equal.module.weight.item() == doctest::Approx(5));
  CHECK(equal.module.running_mean.item() == 9);
  CHECK_FALSE(equal.module.weight.requires_grad());

  const nn::AveragedModel moving(nn::BatchNorm1d(1), {.decay = 0.75, .use_buffers = true});
  take_in(moving, {4, 8, 1});
  CHECK(moving.module.weight.item() == 4);
  CHECK(moving.module.running_mean.item() == 4);
  CHECK(moving.module.num_batches_tracked.item() == 3);

  const nn::Linear model(2, 2);
  const nn::AveragedModel unset(nn::skip_init<nn::Linear>(2, 2));
  unset.update_parameters(model);
  CHECK(numbers(unset.module.weight) == numbers(model.weight));
}

TEST_CASE("an average goes on from its saved state") {
  const nn::AveragedModel first(nn::BatchNorm1d(1));
  take_in(first, {2, 4});
  CHECK(first.state_dict().contains("module.weight"));
  nn::AveragedModel second(nn::BatchNorm1d(1));
  io::unpack({{"average", second}}, io::pack({{"average", first}}));
  take_in(second, {9});
  CHECK(second.module.weight.item() == doctest::Approx(5));
}

TEST_CASE("an average refuses another structure") {
  const nn::AveragedModel average(nn::Linear(2, 2));
  CHECK_REFUSED(average.update_parameters(nn::Linear(3, 2)), "weight [2, 2] where");
  CHECK_REFUSED(average.update_parameters(nn::Linear(2, 2, {.bias = false})), "2 parameters");
  CHECK_REFUSED(average.update_parameters(average.module), "shares weight");
  CHECK(average.n_averaged.item() == 0);
  CHECK_REFUSED(nn::AveragedModel(nn::Linear(2, 2), {.decay = 1.5}), "decay must be");
}

TEST_CASE("the update of an average replays") {
  for (const std::optional<double> decay : {std::optional<double>(), std::optional(0.9)}) {
    const CompileStats stats = Twin::check([&](Twin& twin) {
      const Classifier model;
      const nn::AveragedModel average(Classifier(), {.decay = decay});
      optim::SGD optimizer(model.parameters(), {.lr = 0.1});
      const auto step = twin.step([&](const Variables& in) {
        const Variable loss = model.step_with(optimizer)(in);
        average.update_parameters(model);
        return loss;
      });
      for (int i = 0; i < 20; ++i) step(Classifier::batch());
      twin.note(average);
    });
    CHECK(stats.replays >= 12);
  }
}
