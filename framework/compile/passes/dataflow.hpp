#pragma once

#include <algorithm>
#include <vector>

#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

/// One `T` for each buffer that a program has now.
template <class T>
class ByBuffer {
 public:
  explicit ByBuffer(const Program& program, const T& initial = {})
      : cells_(program.buffers.size(), Cell{initial}) {}

  [[nodiscard]] T& operator[](const Buffer* buffer) { return cells_[buffer->number].value; }
  [[nodiscard]] const T& operator[](const Buffer* buffer) const {
    return cells_[buffer->number].value;
  }

 private:
  struct Cell {
    T value;
  };
  std::vector<Cell> cells_;
};

/// The steps that use a buffer, ascending, and once for each use.
struct Users {
  std::vector<std::size_t> readers;
  std::vector<std::size_t> writers;
  std::size_t first = SIZE_MAX;
  std::size_t last = 0;

  [[nodiscard]] std::size_t count() const { return readers.size() + writers.size(); }
};

[[nodiscard]] inline ByBuffer<Users> users_of(const Program& program, const Steps& steps) {
  ByBuffer<Users> users(program);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const Use& use : program.uses(*steps[i])) {
      Users& own = users[use.buffer];
      (use.writes() ? own.writers : own.readers).push_back(i);
      own.first = std::min(own.first, i);
      own.last = i;
    }
  }
  return users;
}

/// The buffers that some steps use.
class Footprint {
 public:
  void add(std::span<const Use> uses) {
    for (const Use& use : uses) is_written_[use.buffer] |= use.writes();
  }
  /// Whether a step with these uses must keep its order with them.
  [[nodiscard]] bool conflicts_with(std::span<const Use> uses) const {
    return std::ranges::any_of(uses, [this](const Use& use) {
      const auto found = is_written_.find(use.buffer);
      return found != is_written_.end() && (found->second || use.writes());
    });
  }

 private:
  std::unordered_map<const Buffer*, bool> is_written_;
};

/// Whether both are contiguous views of the same elements.
[[nodiscard]] inline bool is_same_run(const Tensor& a, const Tensor& b) {
  return a.shares_storage(b) && a.is_contiguous() && b.is_contiguous() && a.dtype() == b.dtype() &&
         a.numel() == b.numel() && a.layout().offset == b.layout().offset;
}

}  // namespace ember::detail::compiler
