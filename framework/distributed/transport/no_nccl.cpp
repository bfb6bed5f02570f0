// A build without NCCL, in which GPU tensors are staged through the host.

#include "framework/core/fail.hpp"
#include "framework/distributed/transport/nccl.hpp"

namespace ember::detail {
namespace {

[[noreturn]] void refuse() { fail("ProcessGroup: Ember was built without NCCL"); }

}  // namespace

class NcclCommunicator::State {};

std::string NcclCommunicator::identity(Device /*device*/) { return {}; }

std::string NcclCommunicator::unique_id() { refuse(); }

NcclCommunicator::NcclCommunicator(const std::string& /*unique_id*/, int /*rank*/, int /*size*/,
                                   Device /*device*/, double /*timeout_seconds*/) {
  refuse();
}

NcclCommunicator::~NcclCommunicator() = default;

void NcclCommunicator::start(const Transfer& /*transfer*/) { refuse(); }

void NcclCommunicator::start_sum(const Tensor& /*tensor*/) { refuse(); }

void NcclCommunicator::join() { refuse(); }

bool NcclCommunicator::has_finished() { refuse(); }

void NcclCommunicator::abort(const std::string& /*reason*/) { refuse(); }

}  // namespace ember::detail
