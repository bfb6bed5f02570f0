// These watch or limit the whole process's memory, so they have a program of their own.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>

#include "tests/support/checks.hpp"

using namespace ember;

namespace {

struct ProcessMemory {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;

  ProcessMemory() {
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    mapped *= sysconf(_SC_PAGESIZE);
    resident *= sysconf(_SC_PAGESIZE);
  }
};

/// Lets the process map so many bytes more than it has now, until the end of the scope.
class MemoryCap {
 public:
  explicit MemoryCap(std::int64_t room) {
    getrlimit(RLIMIT_AS, &before_);
    const rlimit cap{static_cast<rlim_t>(ProcessMemory().mapped + room), before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &cap) == 0);
  }
  MemoryCap(const MemoryCap&) = delete;
  MemoryCap& operator=(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_ = {};
};

/// A sparse table, a convolution, attention and a linear layer.
struct Trainer : nn::Module {
  nn::Embedding& words = child("words", nn::Embedding(500, 8, {.sparse = true}));
  nn::Conv1d& conv = child("conv", nn::Conv1d(8, 16, 3, {.padding = 1}));
  nn::Linear& head = child("head", nn::Linear(16, 4));
  optim::Adam optimizer{parameters()};

  void step(std::int64_t batch, std::int64_t length) {
    Generator generator(batch + length);
    const Variable ids = randint(0, 500, {batch, length}, {&generator});
    optimizer.zero_grad();
    const Variable x = gelu(conv(words(ids).transpose(1, 2))).transpose(1, 2);
    const Variable logits = head(scaled_dot_product_attention(x, x, x).mean(1));
    cross_entropy(logits, remainder(ids.select(1, 0), 4)).backward();
    optimizer.step();
  }
};

constexpr std::int64_t mib = 1 << 20;

}  // namespace

TEST_CASE("100,000 steps with ever other shapes leave resident memory flat") {
  Trainer trainer;
  std::int64_t settled = 0;
  for (std::int64_t step = 0; step < 100'000; ++step) {
    if (step == 20'000) settled = ProcessMemory().resident;
    trainer.step(1 + step % 13, step % 997 == 0 ? 300 + step / 997 % 7 : 1 + step % 31);
  }
  const std::int64_t grown = ProcessMemory().resident - settled;
  MESSAGE("resident bytes: ", settled, " after 20,000 steps, and then ", grown, " more");
  CHECK(grown < mib);  // which a leak of 16 bytes a step would exceed
}

TEST_CASE("under a cap, the cache is given up before an allocation fails") {
  empty_cache();
  set_cache_limit(256 * mib);
  const MemoryCap cap(100 * mib);
  static_cast<void>(empty({64 * mib}, {DType::uint8}));
  CHECK(memory_stats().bytes_cached >= 64 * mib);
  const Variable larger = empty({80 * mib}, {DType::uint8});
  CHECK(memory_stats().bytes_cached == 0);
  CHECK_REFUSED(empty({64 * mib}, {DType::uint8}), "out of memory");
}

TEST_CASE("after running out of memory at any point of a step, a smaller batch trains") {
  const auto trainer = [] { return manual_seed(0), Trainer(); };
  Trainer strained = trainer();
  Trainer calm = trainer();
  strained.step(256, 32);  // starts the threads
  calm.step(256, 32);
  int failures = 0;
  for (std::int64_t room = 4 * mib; room < 70 * mib; room += 3 * mib) {
    std::int64_t batch = 8192;
    empty_cache();
    for (const MemoryCap cap(room);; batch /= 2, ++failures) {
      try {
        strained.step(batch, 32);
        break;
      } catch (const Error& error) {
        REQUIRE(doctest::String(error.what()) == doctest::Contains("out of memory"));
      }
    }
    calm.step(batch, 32);
  }
  CHECK(failures > 22);
  for (const auto& [key, value] : calm.state_dict())
    CHECK(test::numbers(strained.state_dict().at(key)) == test::numbers(value));
}
