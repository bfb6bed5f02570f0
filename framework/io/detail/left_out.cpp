#include "framework/io/detail/left_out.hpp"

#include <fmt/core.h>

#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

constexpr std::int64_t most_causes_shown = 10;

}  // namespace

void LeftOut::add(std::string_view key, std::string_view cause) {
  if (++count_ <= most_causes_shown) causes_ += fmt::format("\n  {}: {}", in_quotes(key), cause);
}

void LeftOut::attempt(std::string_view key, FunctionRef<void()> load) {
  try {
    load();
  } catch (const Unsupported& error) {
    add(key, error.what());
  }
}

void LeftOut::report(std::string_view subject) const {
  if (count_ == 0) return;
  warn(fmt::format("{}: {} left out:{}{}", subject,
                   count_ == 1 ? "one tensor is" : fmt::format("{} tensors are", count_), causes_,
                   count_ > most_causes_shown ? "\n  ..." : ""));
}

}  // namespace ember::detail
