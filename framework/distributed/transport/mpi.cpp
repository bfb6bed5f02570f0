#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "framework/core/fail.hpp"
#include "framework/core/system/host.hpp"
#include "framework/distributed/transport/job.hpp"

namespace ember::detail {

struct PendingTransfer::Requests {
  Transfer transfer;  ///< keeps the memory alive
  std::vector<MPI_Request> handles = {};
  std::vector<int> peers = {};
};

namespace {

/// MPI counts in ints.
constexpr std::int64_t max_bytes = 1 << 30;

std::mutex mpi_mutex;
MPI_Comm world = MPI_COMM_NULL;  ///< a copy, so that the program's own messages never meet ours
std::atomic<bool> skips_finalize = false;
/// Never destroyed, since MPI may write to their tensors until the process ends.
auto& unfinished = *new std::vector<std::unique_ptr<PendingTransfer::Requests>>;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  skips_finalize = true;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI: {} failed: {}", call, text.data());
}

bool has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

std::optional<int> first_awaited(PendingTransfer::Requests& requests) {
  // The receives come first, so this names a rank that has not sent.
  for (std::size_t i = 0; i < requests.handles.size(); ++i) {
    int done = 0;
    check(MPI_Test(&requests.handles[i], &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done == 0) return requests.peers[i];
  }
  return {};
}

void end_mpi(int status, void* /*argument*/) {
  if (status != 0 || skips_finalize || has_ended()) return;
  for (const auto& requests : unfinished) {
    while (first_awaited(*requests)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  MPI_Finalize();
}

/// Each core is split among the ranks that may run on it, and a container's quota among all.
int share_of_cores(MPI_Comm machine, int ranks) {
  cpu_set_t own;
  if (sched_getaffinity(0, sizeof own, &own) != 0) CPU_ZERO(&own);
  std::vector<int> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &own) ? 1 : 0;
  check(MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, machine),
        "MPI_Allreduce");
  double share = 0;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    share += CPU_ISSET(core, &own) ? 1.0 / users[core] : 0;
  if (CPU_COUNT(&own) == 0) share = static_cast<double>(usable_cores()) / ranks;
  if (const auto quota = container_limits().cores) share = std::min(share, *quota / ranks);
  return std::max(1, static_cast<int>(std::floor(share + 1e-6)));
}

Job start_mpi() {
  int started = 0;
  MPI_Initialized(&started);
  if (started == 0 && !was_launched()) return {};
  if (has_ended()) fail("ProcessGroup: the program has already ended MPI");
  int threading = 0;
  if (started == 0) {
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading), "MPI_Init_thread");
    on_exit(end_mpi, nullptr);
  }
  MPI_Query_thread(&threading);
  if (threading < MPI_THREAD_SERIALIZED)
    fail("ProcessGroup: MPI must be started with MPI_THREAD_SERIALIZED or above");

  Job job;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &world), "MPI_Comm_dup");
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  MPI_Comm_rank(world, &job.rank);
  MPI_Comm_size(world, &job.size);

  MPI_Comm machine = MPI_COMM_NULL;
  check(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine),
        "MPI_Comm_split_type");
  MPI_Comm_rank(machine, &job.local_rank);
  MPI_Comm_size(machine, &job.local_size);
  job.cores = share_of_cores(machine, job.local_size);
  MPI_Comm_free(&machine);
  return job;
}

}  // namespace

const Job& join_job() {
  static const Job job = start_mpi();
  return job;
}

void skip_mpi_finalize() { skips_finalize = true; }

PendingTransfer::PendingTransfer(int tag, const Transfer& transfer) {
  if (transfer.sends.empty() && transfer.receives.empty()) return;
  const std::lock_guard lock(mpi_mutex);
  if (has_ended()) fail("ProcessGroup: the program has already ended MPI");
  // Until all are posted they count as unfinished, in case one is refused.
  Requests& requests = *unfinished.emplace_back(new Requests{transfer});
  const auto post = [&](const std::vector<Message>& messages, auto start, const char* call) {
    for (const Message& message : messages) {
      for (std::int64_t done = 0; done < message.bytes(); done += max_bytes) {
        const auto count = static_cast<int>(std::min(max_bytes, message.bytes() - done));
        requests.peers.push_back(message.peer);
        check(start(message.tensor.bytes() + done, count, MPI_BYTE, message.peer, tag, world,
                    &requests.handles.emplace_back(MPI_REQUEST_NULL)),
              call);
      }
    }
  };
  post(transfer.receives, MPI_Irecv, "MPI_Irecv");
  post(transfer.sends, MPI_Isend, "MPI_Isend");
  requests_ = std::move(unfinished.back());
  unfinished.pop_back();
}

PendingTransfer::~PendingTransfer() {
  const std::lock_guard lock(mpi_mutex);
  if (requests_) unfinished.push_back(std::move(requests_));
}

std::optional<int> PendingTransfer::awaited() {
  if (!requests_) return {};
  const std::lock_guard lock(mpi_mutex);
  const std::optional<int> peer = first_awaited(*requests_);
  if (!peer) requests_.reset();
  return peer;
}

}  // namespace ember::detail
