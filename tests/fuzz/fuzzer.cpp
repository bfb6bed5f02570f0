// The libFuzzer target for the reader that EMBER_READER names. tests/fuzz/run builds it.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/fuzz/readers.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace ember;
  static const test::Reader reader = test::readers().at(std::getenv("EMBER_READER"));
  static const int file = memfd_create("input", 0);
  const auto count = static_cast<ssize_t>(size);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) != count) std::abort();

  set_warning_handler({});
  reset_peak_memory();
  try {
    reader.read("/proc/self/fd/" + std::to_string(file));
  } catch (const Error& error) {
    // Running out of memory is an Error too, but means that the file was believed.
    if (std::string_view(error.what()).ends_with(" bytes in use")) throw;
  }
  // The tensors, a copy of them, and what a reader needs whatever the file.
  if (memory_stats().peak_bytes_in_use > 2 * reader.expansion * count + (1 << 20)) std::abort();
  return 0;
}
