// What only the emulator can bring about. One thread plays all ranks, which no call holds up.

#include <future>

#include "framework/distributed/transport/nccl.hpp"
#include "tests/emulator/vendor/nccl.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/streams.hpp"

using namespace ember;
using namespace ember::test;
using detail::NcclCommunicator;
using emulator::NcclFault;
using emulator::StreamMode;

namespace {

struct OneRank {
  explicit OneRank(double timeout = 600)
      : communicator(NcclCommunicator::unique_id(), 0, 1, Device::cuda(), timeout) {}
  ~OneRank() { emulator::set_nccl_fault(NcclFault::none); }

  Variable x = ones({4}, {.device = Device::cuda()});
  detail::Tensor tensor = detail::value_of(x).tensor;
  NcclCommunicator communicator;
};

}  // namespace

TEST_CASE("connecting to a rank that never comes ends at the timeout") {
  CHECK_REFUSED(NcclCommunicator(NcclCommunicator::unique_id(), 0, 2, Device::cuda(), 0.01),
                "connecting has not ended within the timeout of 0.01 s");
}

TEST_CASE("a failed send or receive closes its group, and ends only its own communicator") {
  for (const NcclFault fault : {NcclFault::send, NcclFault::receive}) {
    OneRank failing;
    OneRank other;
    const detail::Transfer transfer{{{0, failing.tensor}}, {{0, other.tensor}}};
    failing.x += 1;
    emulator::set_nccl_fault(fault);
    const char* const message = fault == NcclFault::send ? "ncclSend failed" : "ncclRecv failed";
    CHECK_REFUSED(failing.communicator.start(transfer), message);
    emulator::set_nccl_fault(NcclFault::none);
    CHECK_REFUSED(failing.communicator.start(transfer), message);
    other.communicator.start(transfer);
    other.communicator.join();
    CHECK(numbers(other.x) == Numbers(4, 2));
  }
}

TEST_CASE("a sum that never ends frees a host that waits for it, and spoils the results") {
  for (const bool times_out : {true, false}) {
    OneRank rank(times_out ? 0.05 : 600);
    const char* const reason = times_out ? "within the timeout" : "an exchange failed";
    emulator::set_nccl_fault(NcclFault::silence);
    rank.communicator.start_sum(rank.tensor);
    CHECK_REFUSED(
        [&] {
          rank.communicator.join();
          if (!times_out) emulator::set_nccl_fault(NcclFault::remote_error);
          static_cast<void>(numbers(rank.x));
        }(),
        reason);
    CHECK_REFUSED(rank.communicator.has_finished(), reason);
    CHECK(numbers(rank.x + 1).size() == 4);
  }
}

TEST_CASE("memory is not reused before its sum is joined") {
  OneRank rank;
  emulator::set_nccl_fault(NcclFault::silence);
  const std::int64_t before = memory_stats(Device::cuda()).bytes_in_use;
  rank.communicator.start_sum(detail::value_of(ones({256}, {.device = Device::cuda()})).tensor);
  CHECK(memory_stats(Device::cuda()).bytes_in_use >= before + 1024);
  rank.communicator.join();
  CHECK(memory_stats(Device::cuda()).bytes_in_use == before);
}

TEST_CASE("only deferred streams show that the waits around a sum are missing") {
  const std::string id = NcclCommunicator::unique_id();
  const auto connect = [&](int rank) {
    return std::make_unique<NcclCommunicator>(id, rank, 2, Device::cuda(rank), 600);
  };
  auto connecting = std::async(std::launch::async, connect, 1);
  const std::array ranks = {connect(0), connecting.get()};
  double value = 0;
  const auto is_right = [&](StreamMode mode, bool ignores_waits) {
    Variable last;
    {
      const StreamScope scope(mode, {.between_streams = ignores_waits});
      value += 100;
      Variables terms;
      for (const int rank : {1, 0}) {
        terms.push_back(full({4}, value + rank, {.device = Device::cuda(rank)}));
        ranks[rank]->start_sum(detail::value_of(terms.back()).tensor);
        ranks[rank]->join();
      }
      last = terms.back().to(Device::cpu());
      for (const auto& communicator : ranks) {
        while (!communicator->has_finished()) continue;
      }
    }
    return numbers(last) == Numbers(4, 2 * value + 1);
  };
  CHECK(is_right(StreamMode::deferred, false));
  CHECK(is_right(StreamMode::immediate, true));
  CHECK(!is_right(StreamMode::deferred, true));
}
