// What the readers take from the heap, where Ember's own statistics do not look.

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "tests/data/files.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/costs.hpp"

using namespace ember;
using namespace ember::test;

namespace {

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// A sanitizer has a heap of its own.
bool heap_is_hidden() { return heap_bytes() == 0; }

/// Runs `work` with room to map only so many more bytes. False where the limit has no effect, as
/// in an emulator.
bool run_with_room(std::int64_t bytes, FunctionRef<void()> work) {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit before = {};
  getrlimit(RLIMIT_AS, &before);
  rlimit limit{static_cast<rlim_t>(pages * sysconf(_SC_PAGESIZE) + bytes), before.rlim_max};
  setrlimit(RLIMIT_AS, &limit);
  getrlimit(RLIMIT_AS, &limit);
  const bool is_limited = limit.rlim_cur != before.rlim_cur;
  if (is_limited) work();
  setrlimit(RLIMIT_AS, &before);
  return is_limited;
}

std::string pixel_rows(int rows) {
  std::string file = "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,t\n";
  for (int row = 0; row < rows; ++row)
    file += "0,0,0,12,255,255,37,0,0,0,0,0,9,128,254,0,0,0,0,0\n";
  return file;
}

}  // namespace

TEST_CASE("an unshuffled loader needs no memory for each sample") {
  struct Indices {
    [[nodiscard]] std::int64_t size() const { return 4'000'000'000; }
    std::int64_t operator[](std::int64_t index) const { return index; }
  };
  data::DataLoader loader(Indices(), {.batch_size = 2, .rank = 1, .world_size = 2});
  CHECK(loader.size() == 1'000'000'000);
  StateDict state = loader.state_dict();
  state["position"] = state["position"] + 3'999'999'996;
  loader.load_state_dict(state);
  const std::int64_t before = heap_bytes();
  CHECK(bytes_allocated_by([&] {
          for (const Variable& batch : loader) {
            CHECK(numbers(batch) == Numbers{3'999'999'998, 3'999'999'999});
            CHECK(heap_bytes() - before < 1 << 22);
          }
        }) < 1 << 10);
}

TEST_CASE("a table takes little more than its text" * doctest::skip(heap_is_hidden())) {
  const std::string text = pixel_rows(40'000);
  const std::int64_t before = heap_bytes();
  const data::Table table(text, "pixels");
  CHECK(heap_bytes() - before < 2 * std::ssize(text));
}

TEST_CASE("a stream takes the same for any length" * doctest::skip(heap_is_hidden())) {
  const Folder folder;
  const auto most_bytes = [&](int rows) {
    put(folder / "t.csv", pixel_rows(rows));
    const std::int64_t before = heap_bytes();
    data::DataLoader loader(data::TableStream(folder / "t.csv", {.categorical = {{"e", 10}}}),
                            {.batch_size = 1000, .shuffle = true});
    std::int64_t most = 0;
    for ([[maybe_unused]] const data::TableBatch& batch : loader)
      most = std::max(most, heap_bytes() - before);
    return most;
  };
  const std::int64_t of_2_mb = most_bytes(40'000);
  CHECK(most_bytes(400'000) < of_2_mb + (1 << 19));
}

TEST_CASE("running out of memory is an Error that names the file" *
          doctest::skip(heap_is_hidden())) {
  const Folder folder;
  put(folder / "huge.csv", "a,b\n");
  std::filesystem::resize_file(folder / "huge.csv", std::uintmax_t{1} << 30);  // a hole
  const bool ran = run_with_room(1 << 24, [&] {
    CHECK_REFUSED(data::read_table(folder / "huge.csv"), "huge.csv: out of memory");
    CHECK_REFUSED(data::TableStream(folder / "huge.csv"), "huge.csv: out of memory");
  });
  WARN(ran);
}
