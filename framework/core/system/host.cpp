#include "framework/core/system/host.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <vector>

#include "framework/core/memory/small_blocks.hpp"

namespace ember::detail {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

// Large blocks start at different offsets within their first page. Otherwise the operands of one
// loop would compete for the same cache sets.
constexpr std::size_t stagger_step = 256;
constexpr std::size_t stagger_range = 4096;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t mapped_bytes(std::size_t bytes) {
  return (bytes + stagger_range + page_size() - 1) / page_size() * page_size();
}

std::size_t past_huge_page(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % huge_page;
}

/// Keeps the lower limit. The files say "max" or -1 where there is none.
template <class T>
void tighten(std::optional<T>& limit, T found) {
  if (found > 0) limit = std::min(limit.value_or(found), found);
}

template <class T>
T first_number(const std::string& path) {
  T number = 0;
  std::ifstream(path) >> number;
  return number;
}

void read_group(const std::string& folder, ContainerLimits& limits) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    quota = first_number<double>(folder + "/cpu.cfs_quota_us");
    period = first_number<double>(folder + "/cpu.cfs_period_us");
  }
  if (period > 0) tighten(limits.cores, quota / period);
  tighten(limits.memory, first_number<std::int64_t>(folder + "/memory.max"));
  tighten(limits.memory, first_number<std::int64_t>(folder + "/memory.limit_in_bytes"));
}

}  // namespace

ContainerLimits container_limits(const std::string& membership_file, const std::string& mount) {
  ContainerLimits limits;
  std::ifstream membership(membership_file);
  for (std::string line; std::getline(membership, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string root = mount + "/" + line.substr(first + 1, second - first - 1);
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      read_group(root + path, limits);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limits;
}

int usable_cores() {
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const auto cores = static_cast<double>(known ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN));
  return std::max(
      1, static_cast<int>(std::ceil(std::min(cores, container_limits().cores.value_or(cores)))));
}

std::optional<std::int64_t> memory_rlimit() {
  std::optional<std::int64_t> lowest;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      tighten(lowest, static_cast<std::int64_t>(limit.rlim_cur));
  }
  return lowest;
}

std::int64_t usable_memory() {
  const std::int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(
      {physical, container_limits().memory.value_or(physical), memory_rlimit().value_or(physical)});
}

int startable_threads(int count, std::optional<std::size_t> stack_bytes) {
  // glibc reserves this much address space for a thread when it first calls malloc.
  constexpr std::size_t arena_bytes = std::size_t{64} << 20;
  struct Probe {
    pthread_t thread;
    void* arena;
  };
  std::vector<Probe> probes;
  probes.reserve(static_cast<std::size_t>(count));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (stack_bytes) pthread_attr_setstacksize(&attributes, *stack_bytes);
  std::mutex gate;
  const auto pass_gate = [](void* mutex) -> void* {
    const std::lock_guard lock(*static_cast<std::mutex*>(mutex));
    return nullptr;
  };
  for (const std::lock_guard closed(gate); std::ssize(probes) < count;) {
    Probe probe{{}, mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    if (probe.arena == MAP_FAILED) break;
    if (pthread_create(&probe.thread, &attributes, pass_gate, &gate) != 0) {
      munmap(probe.arena, arena_bytes);
      break;
    }
    probes.push_back(probe);
  }
  for (const Probe& probe : probes) {
    pthread_join(probe.thread, nullptr);
    munmap(probe.arena, arena_bytes);
  }
  pthread_attr_destroy(&attributes);
  return static_cast<int>(probes.size());
}

void* acquire_host_memory(std::size_t bytes) {
  if (bytes < huge_page) {
    void* block = nullptr;
    return posix_memalign(&block, block_alignment, bytes) == 0 ? block : nullptr;
  }
  // Map one huge page too many, then trim to a boundary.
  const std::size_t length = mapped_bytes(bytes);
  void* mapping =
      mmap(nullptr, length + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t lead = (huge_page - past_huge_page(mapping)) % huge_page;
  std::byte* start = static_cast<std::byte*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, huge_page - lead);
  madvise(start, length, MADV_HUGEPAGE);

  static std::atomic<std::size_t> blocks = 0;
  return start + 5 * stagger_step * blocks++ % stagger_range;
}

void release_host_memory(void* block, std::size_t bytes) {
  if (bytes < huge_page) {
    std::free(block);
  } else {
    munmap(static_cast<std::byte*>(block) - past_huge_page(block), mapped_bytes(bytes));
  }
}

}  // namespace ember::detail
