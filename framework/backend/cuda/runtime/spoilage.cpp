#include "framework/backend/cuda/runtime/spoilage.hpp"

#include <map>
#include <mutex>

#include "framework/core/fail.hpp"

namespace ember::detail::cuda {
namespace {

struct Spoilage {
  std::mutex mutex;
  std::map<int, std::string> reasons;  ///< by the device's index
};

Spoilage& spoilage() {
  static Spoilage& all = *new Spoilage;
  return all;
}

}  // namespace

void mark_spoiled(Device device, const std::string& reason) {
  const std::lock_guard lock(spoilage().mutex);
  spoilage().reasons.emplace(device.index(), reason);
}

void check_unspoiled(Device device) {
  const std::lock_guard lock(spoilage().mutex);
  if (const auto marked = spoilage().reasons.extract(device.index()))
    fail("the latest results on {} are wrong, because {}", device, marked.mapped());
}

}  // namespace ember::detail::cuda
