// A build without MPI, in which every group is a group of one.

#include "framework/core/fail.hpp"
#include "framework/distributed/transport/job.hpp"

namespace ember::detail {

const Job& join_job() {
  if (was_launched()) {
    fail(
        "ProcessGroup: this is a rank of an MPI job, but Ember was built without MPI; install it "
        "(libopenmpi-dev) and build again");
  }
  static const Job alone;
  return alone;
}

void skip_mpi_finalize() {}

struct PendingTransfer::Requests {};

PendingTransfer::PendingTransfer(int /*tag*/, const Transfer& /*transfer*/) {}

PendingTransfer::~PendingTransfer() = default;

std::optional<int> PendingTransfer::awaited() { return {}; }

}  // namespace ember::detail
