// The largest temporaries go first, each to the lowest gap that is free for all its life. That
// takes quadratic time, so the many small ones of a long program share slots of their size instead.

#include "framework/compile/passes/memory_plan.hpp"

#include <map>
#include <queue>

#include "framework/compile/passes/dataflow.hpp"

namespace ember::detail::compiler {
namespace {

constexpr std::size_t most_fitted = 1024;

struct Life {
  Buffer* buffer;
  std::int64_t bytes;
  std::size_t first;
  std::size_t last;
  std::int64_t offset = 0;
};

/// A block while it is filled.
struct Room {
  Block block;
  std::size_t opens = 0;
  std::size_t closes = SIZE_MAX;
  std::vector<Life> lives = {};  ///< by offset

  [[nodiscard]] bool try_fit(Life life) {
    const bool grows = block.result == nullptr;
    if (life.buffer->stand_in->device() != block.device || life.first < opens ||
        life.last >= closes || (!grows && life.bytes > block.bytes))
      return false;
    for (const Life& other : lives) {
      if (other.last < life.first || life.last < other.first) continue;
      if (life.offset + life.bytes <= other.offset) break;
      life.offset = std::max(life.offset, other.offset + other.bytes);
    }
    if (!grows && life.offset + life.bytes > block.bytes) return false;
    block.bytes = std::max(block.bytes, life.offset + life.bytes);
    block.first_step = std::min(block.first_step, life.first);
    block.tenants.push_back({life.buffer, life.offset});
    lives.insert(std::ranges::upper_bound(lives, life.offset, {}, &Life::offset), life);
    return true;
  }
};

/// Appends to the arena a slot for each of these that live at once and have one size.
void share_slots(std::span<Life> lives, Block& arena) {
  using Slot = std::pair<std::size_t, std::int64_t>;  // its tenant's last step, and its offset
  std::map<std::int64_t, std::priority_queue<Slot, std::vector<Slot>, std::greater<>>> by_size;
  std::ranges::sort(lives, {}, &Life::first);
  for (const Life& life : lives) {
    if (life.buffer->stand_in->device() != arena.device) continue;
    auto& slots = by_size[life.bytes];
    std::int64_t offset = arena.bytes;
    if (!slots.empty() && slots.top().first < life.first) {
      offset = slots.top().second;
      slots.pop();
    } else {
      arena.bytes += life.bytes;
    }
    slots.emplace(life.last, offset);
    arena.tenants.push_back({life.buffer, offset});
  }
}

}  // namespace

MemoryPlan plan_memory(Program& program, std::size_t freed_at) {
  const ByBuffer<Users> users = users_of(program, program.steps);
  std::vector<Life> lives;
  std::vector<Room> results;
  std::vector<Room> arenas;
  for (Buffer& buffer : program.buffers) {
    const Users& own = users[&buffer];
    const Device device = buffer.stand_in->device();
    if (buffer.kind == Buffer::Kind::result) {
      results.push_back({{device, buffer.bytes(), &buffer, own.first},
                         own.first >= freed_at ? freed_at : 0,
                         own.first});
    }
    if (buffer.kind != Buffer::Kind::temporary || own.count() == 0 || buffer.bytes() == 0) continue;
    const std::int64_t alignment = device.is_cpu() ? 64 : 256;
    lives.push_back(
        {&buffer, ceil_div(buffer.bytes(), alignment) * alignment, own.first, own.last});
    if (std::ranges::none_of(arenas, [&](const Room& room) { return room.block.device == device; }))
      arenas.push_back({{device}});
  }

  std::ranges::sort(lives, {}, [](const Life& life) { return std::pair(-life.bytes, life.first); });
  const std::size_t fitted = std::min(lives.size(), most_fitted);
  for (const Life& life : std::span(lives).first(fitted)) {
    const auto fits = [&](Room& room) { return room.try_fit(life); };
    if (std::ranges::none_of(results, fits)) (void)std::ranges::any_of(arenas, fits);
  }

  MemoryPlan plan;
  for (Room& room : results) plan.results.push_back(std::move(room.block));
  std::ranges::sort(plan.results, {}, &Block::first_step);
  for (Room& room : arenas) {
    share_slots(std::span(lives).subspan(fitted), room.block);
    if (room.block.bytes > 0) plan.arenas.push_back(std::move(room.block));
  }
  return plan;
}

}  // namespace ember::detail::compiler
