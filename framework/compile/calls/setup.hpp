#pragma once

#include <vector>

#include "framework/compile/program/program.hpp"

namespace ember::detail::compiler {

/// Keeps a program's constants and packed weights up to date with the buffers that they come from.
/// Since the program owns those too, nothing reuses them or adds a gradient to them in place. Every
/// other write moves the version.
class Setup {
 public:
  explicit Setup(Program& program);

  /// False if one of its guards fails.
  [[nodiscard]] bool refresh();
  [[nodiscard]] std::int64_t bytes() const;

 private:
  [[nodiscard]] bool run();

  Program& program_;
  std::vector<Buffer*> sources_;
  bool is_complete_ = false;
};

}  // namespace ember::detail::compiler
