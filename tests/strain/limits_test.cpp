// This runs under `ulimit -v` from its start, and with more threads than that has room for.

#include "tests/support/checks.hpp"
#include "tests/support/warnings.hpp"

using namespace ember;

namespace {

constexpr std::int64_t limit = std::int64_t{600'000} * 1024;  // as in CMakeLists.txt

}  // namespace

TEST_CASE("loops go on with the threads that can start") {
  const test::Warnings warnings;
  set_num_threads(1000);
  CHECK((ones({4'000'000}) + 1).sum().item() == 8'000'000);
  CHECK(warnings.only("of 1000 threads"));
}

TEST_CASE("the cache keeps at most an eighth of the limit") {
  for (std::int64_t size = 1; size < 20; ++size) (void)empty({size << 20});
  CHECK(memory_stats().bytes_cached > 0);
  CHECK(memory_stats().bytes_cached <= limit / 8);
}

TEST_CASE("a loader goes on with the workers that can start") {
  const test::Warnings warnings;
  data::DataLoader loader(data::TensorDataset(ones({1000})), {.num_workers = 1000});
  double total = 0;
  for (const auto& [x] : loader) total += x.item();
  CHECK(total == 1000);
  CHECK(warnings.only("of 1000 workers could start"));
}
