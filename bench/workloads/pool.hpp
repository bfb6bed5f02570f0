#pragma once

// What the pooling workloads tell each library's pool_adapter.hpp.

#include <cstdint>
#include <vector>

namespace bench {

struct PoolWindow {
  std::vector<std::int64_t> kernel;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
};

/// The memory format for a library that has a choice.
enum class PoolFormat : std::uint8_t { channels_first, channels_last };

}  // namespace bench
