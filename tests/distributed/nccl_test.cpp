// A thread for each GPU plays a rank, so this needs no MPI, and runs on a single GPU too.

#include <chrono>
#include <future>

#include "framework/distributed/transport/nccl.hpp"
#include "tests/support/checks.hpp"

using namespace ember;
using detail::NcclCommunicator;

TEST_CASE("NCCL carries tensors between all GPUs, after the kernels that compute them") {
  REQUIRE(!NcclCommunicator::identity(Device::cuda()).empty());
  const int size = cuda_device_count();
  const std::string unique_id = NcclCommunicator::unique_id();
  const auto message = [](int from, int to, Device device) {
    return arange(1000 * (from + 1) + to, {.device = device}) * (from + 2);
  };
  const auto play = [&](int rank) {
    const Device device = Device::cuda(rank);
    NcclCommunicator communicator(unique_id, rank, size, device);
    detail::Transfer transfer;
    Variables received;
    for (int peer = 0; peer < size; ++peer) {
      received.push_back(zeros_like(message(peer, rank, device)));
      transfer.sends.push_back({peer, detail::value_of(message(rank, peer, device)).tensor});
      transfer.receives.push_back({peer, detail::value_of(received.back()).tensor});
    }
    communicator.start(transfer);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!communicator.has_finished()) {
      if (std::chrono::steady_clock::now() > deadline) throw Error("NCCL did not finish");
    }
    return received;
  };
  std::vector<std::future<Variables>> ranks;
  for (int rank = 0; rank < size; ++rank)
    ranks.push_back(std::async(std::launch::async, play, rank));
  for (int rank = 0; rank < size; ++rank) {
    const Variables received = ranks[rank].get();
    for (int peer = 0; peer < size; ++peer)
      CHECK(test::numbers(received[peer]) == test::numbers(message(peer, rank, {})));
    if (rank > 0)
      CHECK(NcclCommunicator::identity(Device::cuda(rank)) !=
            NcclCommunicator::identity(Device::cuda()));
  }
}
