// A thread for each GPU plays a rank, so this needs no MPI, and runs on a single GPU too.

#include <future>

#include "framework/distributed/transport/nccl.hpp"
#include "tests/support/checks.hpp"

using namespace ember;
using detail::NcclCommunicator;

namespace {

/// What `play` returns on each GPU.
std::vector<Variables> on_each_gpu(FunctionRef<Variables(NcclCommunicator&, Device)> play) {
  REQUIRE(!NcclCommunicator::identity(Device::cuda()).empty());
  const int size = cuda_device_count();
  const std::string unique_id = NcclCommunicator::unique_id();
  std::vector<std::future<Variables>> ranks(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks[rank] = std::async(std::launch::async, [&, rank] {
      NcclCommunicator communicator(unique_id, rank, size, Device::cuda(rank), 60);
      return play(communicator, Device::cuda(rank));
    });
  }
  std::vector<Variables> results(size);
  for (int rank = 0; rank < size; ++rank) results[rank] = ranks[rank].get();
  return results;
}

}  // namespace

TEST_CASE("NCCL carries tensors between all GPUs, after the kernels that compute them") {
  const int size = cuda_device_count();
  const auto message = [](int from, int to, Device device) {
    return arange(1000 * (from + 1) + to, {.device = device}) * (from + 2);
  };
  const auto results = on_each_gpu([&](NcclCommunicator& communicator, Device device) {
    const int rank = device.index();
    detail::Transfer transfer;
    Variables received;
    for (int peer = 0; peer < size; ++peer) {
      received.push_back(zeros_like(message(peer, rank, device)));
      transfer.sends.push_back({peer, detail::value_of(message(rank, peer, device)).tensor});
      transfer.receives.push_back({peer, detail::value_of(received.back()).tensor});
    }
    communicator.start(transfer);
    while (!communicator.has_finished()) continue;
    return received;
  });
  for (int rank = 0; rank < size; ++rank) {
    for (int peer = 0; peer < size; ++peer)
      CHECK(test::numbers(results[rank][peer]) == test::numbers(message(peer, rank, {})));
    if (rank > 0)
      CHECK(NcclCommunicator::identity(Device::cuda(rank)) !=
            NcclCommunicator::identity(Device::cuda()));
  }
}

TEST_CASE("NCCL adds up floats between the kernels that write and read them, with the same bits") {
  const int size = cuda_device_count();
  const auto results = on_each_gpu([](NcclCommunicator& communicator, Device device) {
    const Variable small = (arange(3, {.device = device}) + 1) * (device.index() % 2 + 1);
    Variables sums;
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64})
      sums.push_back(small.to(dtype));
    for (int run = 0; run < 2; ++run)
      sums.push_back(sin(arange(5000, {.device = device}) + 0.1 * device.index()));
    for (const Variable& sum : sums) communicator.start_sum(detail::value_of(sum).tensor);
    communicator.join();
    for (Variable& sum : sums) sum = (-sum).to(Device::cpu());
    return sums;
  });
  const int total = size + size / 2;
  for (const Variables& sums : results) {
    for (int i = 0; i < 4; ++i)
      CHECK(test::numbers(sums[i]) == test::Numbers{-1.0 * total, -2.0 * total, -3.0 * total});
    for (int i = 4; i < 6; ++i) CHECK(test::numbers(sums[i]) == test::numbers(results[0][4]));
  }
}
