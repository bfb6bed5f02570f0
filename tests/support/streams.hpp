#pragma once

// For tests that need the emulator.

#include "tests/emulator/emulator.hpp"

namespace ember::test {

/// Sets how the emulator treats streams, until the end of the scope.
class [[nodiscard]] StreamScope {
 public:
  explicit StreamScope(emulator::StreamMode mode, emulator::IgnoredWaits ignored = {}) {
    emulator::set_stream_mode(mode);
    emulator::ignore_waits(ignored);
  }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() {
    emulator::ignore_waits({});
    emulator::set_stream_mode(outer_);
  }

 private:
  emulator::StreamMode outer_ = emulator::stream_mode();
};

}  // namespace ember::test
