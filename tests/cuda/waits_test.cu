// When the host waits for the GPU, as the emulator counts it.

#include "tests/compile/twins.hpp"
#include "tests/support/streams.hpp"

namespace ember::test {
namespace {

std::int64_t waits_of(const std::function<void()>& work) {
  emulator::counts() = {};
  work();
  return emulator::counts().waits;
}

TEST_CASE("ids whose range is known are checked without a wait") {
  const Device gpu = Device::cuda();
  const Variable table = ones({10, 8}, {.device = gpu}).requires_grad_();
  const Variable uploaded = randint(0, 10, {4, 6}).to(gpu);
  const Variable scores = randn({4, 10}, {.device = gpu});
  (void)sum(uploaded == 3);  // reading forgets nothing
  (void)amax(uploaded, 0);
  const Variable all[] = {uploaded,
                          uploaded.slice(1, 1, 5),
                          uploaded.to(DType::int32).transpose(0, 1),
                          uploaded[arange(2, {.device = gpu})],
                          uploaded.to(Device::cuda(1)).to(gpu),
                          randint(0, 10, {5}, {.device = gpu}),
                          arange(10, {.device = gpu}),
                          zeros({3}, {DType::int64, gpu}),
                          argmax(scores, 1),
                          argsort(scores, 1)};
  for (const Variable& ids : all) {
    INFO("ids ", &ids - all);
    CHECK(waits_of([&] { embedding(ids, table).sum().backward(); }) == 0);
    CHECK(waits_of([&] { embedding(ids, table).sum().backward(); }) == 0);
  }
  CHECK(waits_of([&] { (void)embedding(uploaded * 1, table); }) == 1);
}

TEST_CASE("neither ignored labels, nor offsets, nor the gradient of a gather cause a wait") {
  const Device gpu = Device::cuda();
  const Variable table = ones({10, 4}, {.device = gpu}).requires_grad_();
  const auto step = [&] {
    const Variable ids = randint(0, 10, {300}).to(gpu);
    const Variable offsets = from_values<std::int32_t>({0, 0, 7, 300}).to(gpu);
    const Variable bags = embedding_bag(ids, table, offsets, {.include_last_offset = true});
    const Variable loss = cross_entropy(bags, ints({3, -100, 0}).to(gpu));
    (loss + gather(table.reshape({40}), 0, ids).sum()).backward();
  };
  CHECK(waits_of(step) == 0);
}

TEST_CASE("uploads do not wait for earlier kernels, even with a batch of 256 images") {
  const StreamScope scope(emulator::StreamMode::deferred);
  const Variable host = zeros({256, 3, 224, 224});
  const auto last_of = [](const Variable& x) { return x.flatten()[-1]; };
  Variables lasts;
  CHECK(waits_of([&] {
          for (const int value : {1, 2}) {
            last_of(host) = value;
            lasts.push_back(last_of(host.to(Device::cuda(1))) * 10);
          }
        }) == 0);
  CHECK(numbers(stack(lasts)) == Numbers{10, 20});
  empty_cache(Device::cuda(1));
}

TEST_CASE("a compiled step is one graph launch and no wait, unless its labels are unknown") {
  const Device gpu = Device::cuda();
  Classifier model;
  model.to(gpu);
  optim::AdamW optimizer(model.parameters());
  const auto step = compile(model.step_with(optimizer));
  Variable loss;
  const auto counted = [&](bool hides_labels) {
    const Variables batch = Classifier::batch();
    const Variables given = {batch[0].to(gpu),
                             hides_labels ? batch[1].to(gpu) * 1 : batch[1].to(gpu)};
    emulator::counts() = {};
    loss = step(given);
    return emulator::counts();
  };
  for (int call = 1; call < 14; ++call) (void)counted(false);
  const emulator::Counts steady = counted(false);
  INFO(step);
  CHECK(steady.waits == 0);
  CHECK(steady.graph_launches == 1);
  CHECK(steady.launches <= 1 + 3);  // the batch, the labels and the loss may be copied
  CHECK(steady.uploads <= 2);       // rates and random state, and the list of those copies
  const emulator::Counts unknown = counted(true);
  CHECK(unknown.graph_launches == 0);
  CHECK(unknown.waits == 1);
}

// It needs a process of its own.
TEST_CASE("using cuda:1 makes no context on GPU 0" * doctest::skip()) {
  const Device gpu = Device::cuda(1);
  {
    Classifier model;
    model.to(gpu);
    optim::Adam optimizer(model.parameters());
    const auto step = compile(model.step_with(optimizer));
    for (int call = 0; call < 6; ++call) {
      const Variables batch = Classifier::batch();
      CHECK(step({batch[0].to(gpu), batch[1].to(gpu)}).item<float>() > 0);
    }
    const Variable images = ones({1, 2, 5, 5}, {.device = gpu});
    CHECK(conv2d(images, images).item<float>() == 50);
    const Profiler profiler;
    (void)relu(images);
  }
  empty_cache(gpu);
  int current = -1;
  CHECK(cudaGetDevice(&current) == cudaSuccess);
  CHECK(current == 0);
  CHECK(emulator::has_context(1));
  CHECK_FALSE(emulator::has_context(0));
}

}  // namespace
}  // namespace ember::test
