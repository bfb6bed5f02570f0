#pragma once

#include <cstddef>
#include <string>

namespace ember::detail {

/// While it lives, operations give their names as they do to a Profiler.
class OperationNames {
 public:
  OperationNames();
  OperationNames(const OperationNames&) = delete;
  OperationNames& operator=(const OperationNames&) = delete;
  ~OperationNames();

  /// The outermost that this thread has entered since, such as "mul backward". Else empty.
  [[nodiscard]] std::string current() const;

 private:
  std::size_t outer_;
};

}  // namespace ember::detail
