// Ranks with a GPU each, in the emulator.

#include "framework/distributed/transport/channel.hpp"
#include "tests/distributed/support.hpp"
#include "tests/emulator/emulator.hpp"
#include "tests/emulator/vendor/calls.hpp"
#include "tests/emulator/vendor/nccl.hpp"
#include "tests/support/checks.hpp"

using namespace ember;
using namespace ember::test;

namespace {

bool has_own_gpus() {
  const char* const gpu = std::getenv("EMBER_TEST_GPU");
  return gpu != nullptr && std::string_view(gpu) == "own";
}

}  // namespace

TEST_CASE("training steps end while NCCL has yet to deliver" * doctest::skip(!has_own_gpus())) {
  distributed::ProcessGroup group;
  const auto trained = [&](Device device) {
    manual_seed(1);
    nn::Sequential model(nn::BatchNorm1d(3), nn::Linear(3, 4), nn::Linear(4, 2));
    model.to(device, DType::float64);
    const distributed::DataParallel parallel(model, group, {.bucket_cap_mb = 1e-4});
    optim::SGD optimizer(model.parameters(), {.lr = 0.01});
    const Variable x = drawn(group.rank(), {6, 3}).to(device);
    synchronize(device);

    emulator::set_nccl_fault(emulator::NcclFault::silence);
    emulator::counts() = {};
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      model(x).square().sum().backward();
      optimizer.step();
    }
    CHECK(emulator::counts().waits == 0);
    emulator::set_nccl_fault(emulator::NcclFault::none);
    return model.state_dict();
  };
  emulator::vendor_calls().clear();
  const auto on_gpu = trained(group.gpu());
  CHECK(emulator::vendor_calls()["ncclAllReduce"].count == 2);  // this thread's: the last buckets
  for (const auto& [key, value] : trained(Device::cpu())) {
    CHECK(distance(on_gpu.at(key), value) < 1e-12);
    CHECK(is_same_everywhere(on_gpu.at(key), group));
  }
}

TEST_CASE("a sum that one rank misses is not paired with its next" *
          doctest::skip(!has_own_gpus())) {
  distributed::ProcessGroup group;
  detail::Channel& channel = group.channel();
  const auto start_sum = [&](const Variable& x) {
    REQUIRE(channel.start_sum(detail::value_of(x).tensor));
  };
  const auto sum_of = [&](double value, Device device) {
    const Variable x = full({}, value, {.device = device});
    start_sum(x);
    channel.join_sums();
    return x.item();
  };
  CHECK(sum_of(1, group.gpu()) == 2);
  if (group.rank() == 0) start_sum(full({}, 10.0, {.device = group.gpu()}));
  CHECK_REFUSED(group.barrier(), "has missed an exchange between GPUs");
  CHECK(sum_of(100, group.gpu()) == 200);
  CHECK(sum_of(1000, Device::cuda(0)) == 2000);  // for rank 1 that is not NCCL's GPU
}
