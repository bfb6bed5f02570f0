#pragma once

// One tensor of a kind that Ember lacks does not keep the others in its file from loading.

#include <cstdint>
#include <string>
#include <string_view>

#include "framework/core/function_ref.hpp"
#include "framework/io/detail/file.hpp"

namespace ember::detail {

/// The tensors that a load skips, for one warning about them all.
class LeftOut {
 public:
  void add(std::string_view key, std::string_view cause);
  /// Runs `load`, and adds the key if that throws `Unsupported`.
  void attempt(std::string_view key, FunctionRef<void()> load);
  /// Warns, if there are any.
  void report(std::string_view subject) const;

 private:
  std::int64_t count_ = 0;
  std::string causes_;
};

}  // namespace ember::detail
