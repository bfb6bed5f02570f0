#pragma once

#include <vector>

#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

/// Memory that temporaries take turns in: the arena of a device, or a result before it is written.
struct Block {
  struct Tenant {
    Buffer* buffer;
    std::int64_t offset;
  };

  Device device;
  std::int64_t bytes = 0;
  Buffer* result = nullptr;
  bool is_late = false;
  std::vector<Tenant> tenants = {};
};

struct MemoryPlan {
  std::vector<Block> arenas;
  std::vector<Block> results;
};

/// Places the temporaries by when they live. The results that no step before `late_from` uses are
/// late: they are allocated only then, when the gradients that they replace have been freed.
[[nodiscard]] MemoryPlan plan_memory(Program& program, std::size_t late_from);

}  // namespace ember::detail::compiler
