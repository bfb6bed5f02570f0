// A build without MPI, in which every group is a group of one.

#include "framework/core/fail.hpp"
#include "framework/distributed/job.hpp"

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

void give_up_on_job() {}

struct Delivery::Requests {};

Delivery::Delivery(int /*tag*/, const Transfer& /*transfer*/) {}

Delivery::~Delivery() = default;

std::optional<int> Delivery::awaited() { return {}; }

}  // namespace ember::detail
