// The pool, the allocator, and what the host allows.

#include "framework/core/memory.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "framework/core/error.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/memory/sanitizers.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/system/host.hpp"
#include "framework/core/tensor/tensor.hpp"

using namespace ember;
using namespace ember::detail;
using doctest::Contains;

namespace {

bool is_aligned(const void* block) {
  return reinterpret_cast<std::uintptr_t>(block) % block_alignment == 0;
}

/// A device with a megabyte of memory.
struct SmallDevice {
  static inline std::size_t held = 0;

  static void* acquire(std::size_t bytes) {
    if (held + bytes > std::size_t{1} << 20) return nullptr;
    held += bytes;
    return std::malloc(bytes);
  }
  static void release(void* block, std::size_t bytes) {
    held -= bytes;
    std::free(block);
  }
};

ContainerLimits limits_of(const std::string& membership,
                          const std::map<std::string, std::string>& files) {
  std::string root = std::filesystem::temp_directory_path() / "ember-groups-XXXXXX";
  REQUIRE(mkdtemp(root.data()) != nullptr);
  std::ofstream(root + "/membership") << membership;
  for (const auto& [name, text] : files) {
    const auto path = std::filesystem::path(root) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  const ContainerLimits limits = container_limits(root + "/membership", root);
  std::filesystem::remove_all(root);
  return limits;
}

}  // namespace

TEST_CASE("the pool gives aligned blocks of every size, and recycles small ones") {
  free_small_blocks();
  for (std::size_t bytes = 1; bytes < 2 * largest_small_block; ++bytes) {
    void* block = allocate_small(bytes);
    REQUIRE(is_aligned(block));
    std::memset(block, 0xFF, bytes);
    release_small(block, bytes);
    void* again = allocate_small(bytes);
    if (bytes <= largest_small_block && EMBER_ADDRESS_SANITIZER == 0) REQUIRE(again == block);
    release_small(again, bytes);
  }
}

TEST_CASE("the allocator reuses blocks within its bound, and counts them") {
  Allocator allocator({SmallDevice::acquire, SmallDevice::release}, 8192);
  void* oldest = allocator.allocate(4096);
  void* newer = allocator.allocate(4000);
  void* newest = allocator.allocate(2048);
  CHECK(allocator.stats().bytes_in_use == 10144);
  allocator.release(oldest, 4096);
  allocator.release(newer, 4000);
  allocator.release(newest, 2048);
  CHECK(allocator.stats().bytes_in_use == 0);
  CHECK(allocator.stats().peak_bytes_in_use == 10144);
  CHECK(allocator.stats().bytes_cached == 6144);
  CHECK(SmallDevice::held == 6144);

  allocator.reset_peak();
  CHECK(allocator.allocate(3900) == newer);
  allocator.release(newer, 3900);
  CHECK(allocator.stats().system_allocations == 3);
  CHECK(allocator.stats().peak_bytes_in_use == 3900);

  // A block beyond the bound leaves the cache as it is, unless only emptying it makes room.
  allocator.release(allocator.allocate(10000), 10000);
  CHECK(SmallDevice::held == 6144);
  void* everything = allocator.allocate(1 << 20);
  CHECK(allocator.stats().bytes_cached == 0);
  CHECK_THROWS_WITH_AS((void)allocator.allocate(1), Contains("out of memory"), Error);
  allocator.release(everything, 1 << 20);

  allocator.set_limit(0);
  for (std::size_t bytes = 256; bytes < 500000; bytes += bytes / 50) {
    void* block = allocator.allocate(bytes);
    REQUIRE((SmallDevice::held >= bytes && SmallDevice::held < bytes + bytes / 4 + 1));
    allocator.release(block, bytes);
  }
  CHECK(SmallDevice::held == 0);
}

TEST_CASE("tensors of every size are aligned, counted and then cached") {
  const std::int64_t before = memory_stats().bytes_in_use;
  for (const int bytes : {0, 1, 960, 961, 5000, (2 << 20) - 1, 2 << 20, (5 << 20) + 3}) {
    (void)Tensor::empty({bytes}, DType::uint8);
    const std::int64_t requests = memory_stats().system_allocations;
    const Tensor tensor = Tensor::empty({bytes}, DType::uint8);
    std::memset(tensor.bytes(), 1, bytes);
    CHECK(is_aligned(tensor.bytes()));
    CHECK(memory_stats().bytes_in_use == before + bytes);
    CHECK(memory_stats().system_allocations == requests);
  }
  empty_cache();
  CHECK(memory_stats().bytes_cached == 0);
  CHECK_THROWS_AS(set_cache_limit(-1), Error);
}

TEST_CASE("a size that overflows or cannot be had is an Error, and leaks nothing") {
  const std::int64_t before = memory_stats().bytes_in_use;
  CHECK_THROWS_WITH_AS((void)Tensor::empty({INT64_MAX / 2}, DType::float32), Contains("more bytes"),
                       Error);
  for (const std::int64_t bytes : {std::int64_t{1} << 58, INT64_MAX}) {
    CHECK_THROWS_WITH_AS((void)Tensor::empty({bytes}, DType::uint8), Contains("out of memory"),
                         Error);
  }
  for (const std::int64_t count : {INT64_MAX / 8, (std::int64_t{1} << 61) + 1, INT64_MAX}) {
    CHECK_THROWS_WITH_AS(Scratch<double>{count}, Contains("out of memory"), Error);
  }
  CHECK(memory_stats().bytes_in_use == before);
}

TEST_CASE("any thread may free a tensor" * doctest::test_suite("threads")) {
  const std::int64_t before = memory_stats().bytes_in_use;
  std::vector<Tensor> tensors(400);
  const auto replace = [&](int first, int step) {
    for (int i = first; i < 400; i += step) tensors[i] = Tensor::empty({10 * i}, DType::uint8);
  };
  replace(0, 1);
  {
    const std::jthread even(replace, 0, 2);
    const std::jthread odd(replace, 1, 2);
  }
  CHECK(memory_stats().bytes_in_use == before + 798000);
  tensors.clear();
  CHECK(memory_stats().bytes_in_use == before);
}

TEST_CASE("the tightest control group sets the limits") {
  const auto nested = limits_of("0::/pod/app\n", {{"pod/app/cpu.max", "max 100000"},
                                                  {"pod/app/memory.max", "4096"},
                                                  {"pod/cpu.max", "150000 100000"},
                                                  {"pod/memory.max", "max"},
                                                  {"cpu.max", "400000 100000"}});
  CHECK(nested.cores == 1.5);
  CHECK(nested.memory == 4096);

  // Inside a container, the group's own files are at the root of the mount.
  const auto first_version = limits_of("4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n",
                                       {{"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                        {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                                        {"memory/memory.limit_in_bytes", "8192"}});
  CHECK(first_version.cores == 0.5);
  CHECK(first_version.memory == 8192);

  const auto unlimited = limits_of(
      "nonsense\n\n1:cpu:/\n0::\n",
      {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}, {"memory.max", "?"}});
  CHECK_FALSE(unlimited.cores);
  CHECK_FALSE(unlimited.memory);
}
