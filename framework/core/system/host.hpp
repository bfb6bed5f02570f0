#pragma once

// What Ember asks of the operating system.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace ember::detail {

/// The limits that control groups put on a process.
struct ContainerLimits {
  std::optional<double> cores;
  std::optional<std::int64_t> memory;
};

/// Reads version 1 and 2 control groups, from the process's own up to the root of the mount.
[[nodiscard]] ContainerLimits container_limits(
    const std::string& membership_file = "/proc/self/cgroup",
    const std::string& mount = "/sys/fs/cgroup");

/// The cores in the affinity mask, or the container's quota rounded up if that is less.
[[nodiscard]] int usable_cores();
/// The lower of the limits that `ulimit -v` and `ulimit -d` set.
[[nodiscard]] std::optional<std::int64_t> memory_rlimit();
/// The least of the physical memory, the container's limit and the rlimit.
[[nodiscard]] std::int64_t usable_memory();

/// How many of `count` more threads with such stacks could run now. It finds out by starting them.
[[nodiscard]] int startable_threads(int count, std::optional<std::size_t> stack_bytes = {});

/// Aligned to a cache line, on huge pages where the block is large. Null when there is no memory.
[[nodiscard]] void* acquire_host_memory(std::size_t bytes);
void release_host_memory(void* block, std::size_t bytes);

}  // namespace ember::detail
