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

  void point_tenants(std::byte* memory) const {
    for (const auto& [buffer, offset] : tenants) buffer->stand_in->point_at(memory + offset);
  }

  Device device;
  std::int64_t bytes = 0;
  Buffer* result = nullptr;
  std::size_t first_step = SIZE_MAX;  ///< that needs it
  std::vector<Tenant> tenants = {};
};

struct MemoryPlan {
  std::vector<Block> arenas;
  std::vector<Block> results;  ///< by their first steps
};

/// Places the temporaries by when they live. Old gradients are freed at step `freed_at`, so the
/// results that are written after it take no tenant before it.
[[nodiscard]] MemoryPlan plan_memory(Program& program, std::size_t freed_at);

}  // namespace ember::detail::compiler
