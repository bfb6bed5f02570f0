#include "framework/core/parallel.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <thread>
#include <vector>

#include "framework/core/error.hpp"
#include "tests/support/settings.hpp"

using namespace ember;

namespace {

/// Whether each run is visited once, with the right bounds.
bool covers(std::int64_t count, std::int64_t grain) {
  std::vector<std::int64_t> ends(count, 0);
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) { ends[begin] += end; });
  for (std::int64_t i = 0; i < count; ++i) {
    if (ends[i] != (i % grain == 0 ? i + std::min(grain, count - i) : 0)) return false;
  }
  return true;
}

}  // namespace

TEST_SUITE("threads") {
  TEST_CASE("the runs of a loop depend on its count and grain alone") {
    const test::RestoreSettings restore;
    for (const int threads : {1, 2, 5}) {
      set_num_threads(threads);
      CHECK(get_num_threads() == threads);
      for (const int count : {0, 1, 2, 7, 64, 1000}) {
        for (const int grain : {1, 3, 64, 5000}) CHECK(covers(count, grain));
      }
      CHECK(covers(10, INT64_MAX));
      std::atomic<std::int64_t> total = 0;
      parallel_for(INT64_MAX, [&](std::int64_t begin, std::int64_t end) { total += end - begin; });
      CHECK(total == INT64_MAX);
    }
  }

  TEST_CASE("bad arguments are refused, and an exception from the body reaches the caller") {
    const test::RestoreSettings restore;
    CHECK_THROWS_AS(set_num_threads(0), Error);
    CHECK_THROWS_AS(parallel_for(-1, [](auto, auto) {}), Error);
    CHECK_THROWS_AS(parallel_for(1, 0, [](auto, auto) {}), Error);
    const auto throwing = [](std::int64_t begin, std::int64_t /*end*/) {
      if (begin % 10 == 9) throw Error("from the body");
    };
    for (const int threads : {1, 5}) {
      set_num_threads(threads);
      CHECK_THROWS_WITH_AS(parallel_for(100, 1, throwing), "from the body", Error);
      CHECK(covers(100, 1));
    }
  }

  TEST_CASE("an inner loop stays on its thread, with the caller's rounding mode") {
    const test::RestoreSettings restore;
    set_num_threads(3);
    CHECK(covers(100, 1));  // the workers exist before the mode changes
    std::atomic<int> right = 0;
    std::fesetround(FE_UPWARD);
    parallel_for(200, 1, [&](auto, auto) {
      std::this_thread::yield();
      const auto outer = std::this_thread::get_id();
      parallel_for(10, 1, [&](auto, auto) {
        if (std::this_thread::get_id() == outer && std::fegetround() == FE_UPWARD) ++right;
      });
    });
    std::fesetround(FE_TONEAREST);
    CHECK(right == 2000);
  }

  TEST_CASE("several threads may run loops while the number of threads changes") {
    const test::RestoreSettings restore;
    std::atomic<int> right = 0;
    const auto run_loops = [&] {
      for (int i = 0; i < 50; ++i) right += covers(300, 7) ? 1 : 0;
    };
    {
      const std::jthread first(run_loops);
      const std::jthread second(run_loops);
      for (int i = 0; i < 20; ++i) set_num_threads(1 + i % 4);
    }
    CHECK(right == 100);
  }
}
