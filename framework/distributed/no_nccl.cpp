// A build without NCCL, in which GPU tensors travel by way of the host.

#include "framework/core/fail.hpp"
#include "framework/distributed/gpu_link.hpp"

namespace ember::detail {
namespace {

[[noreturn]] void refuse() { fail("ProcessGroup: Ember was built without NCCL"); }

}  // namespace

struct GpuLink::State {};

std::string GpuLink::identity(Device /*device*/) { return {}; }

std::string GpuLink::invitation() { refuse(); }

GpuLink::GpuLink(const std::string& /*invitation*/, int /*rank*/, int /*size*/, Device /*device*/) {
  refuse();
}

GpuLink::~GpuLink() = default;

void GpuLink::start(const Transfer& /*transfer*/) { refuse(); }

bool GpuLink::has_finished() { refuse(); }

}  // namespace ember::detail
