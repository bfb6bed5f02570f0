#include "framework/backend/cpu/nn/rounds.hpp"

#include <array>
#include <stdexcept>

#include "tests/support/checks.hpp"

namespace ember::test::rounds {
namespace {

using detail::cpu::Rounds;

TEST_CASE("threads take each tile once a round, after its band's round before" *
          doctest::test_suite("threads")) {
  constexpr std::int64_t blocks = 3, rounds = 200;
  Rounds progress(blocks, 1);
  // Plain numbers, so that ThreadSanitizer sees any round that starts early.
  std::vector<std::array<std::int64_t, blocks>> sums(rounds + 1);
  sums[0].fill(1);
  const auto work = [&](std::int64_t round, std::int64_t block, std::int64_t /*band*/) {
    sums[round + 1][block] += sums[round][(block + 1) % blocks] + 1;
  };
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads)
      thread = std::jthread([&] { progress.reach(rounds, 0, work); });
  }
  for (const std::int64_t sum : sums.back()) CHECK(sum == rounds + 1);
}

TEST_CASE("a tile that throws keeps no one waiting") {
  Rounds progress(2, 1);
  int calls = 0;
  const auto work = [&](auto... /*tile*/) {
    if (++calls == 1) throw std::runtime_error("first");
  };
  CHECK_THROWS_WITH(progress.reach(3, 0, work), "first");
  progress.reach(3, 0, work);
  CHECK(calls == 6);
}

}  // namespace
}  // namespace ember::test::rounds
