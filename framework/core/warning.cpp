#include "framework/core/warning.hpp"

#include <cstdio>
#include <mutex>
#include <set>
#include <utility>

#include "framework/core/fail.hpp"

namespace ember {
namespace {

struct Warnings {
  std::recursive_mutex mutex;  ///< a handler may use Ember
  std::set<std::string> reported;
  WarningHandler handler = [](const std::string& message) {
    (void)std::fprintf(stderr, "ember: warning: %s\n", message.c_str());
  };
};

/// Never destroyed, so that static destructors may warn.
Warnings& warnings() {
  static auto& all = *new Warnings;
  return all;
}

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::lock_guard lock(warnings().mutex);
  warnings().reported.clear();
  return std::exchange(warnings().handler, std::move(handler));
}

void detail::warn(const std::string& message) {
  const std::lock_guard lock(warnings().mutex);
  if (warnings().handler) warnings().handler(message);
}

void detail::warn_once(const std::string& cause, const std::string& message) {
  const std::lock_guard lock(warnings().mutex);
  if (!warnings().handler || !warnings().reported.insert(cause).second) return;
  try {
    warnings().handler(message);
  } catch (...) {
    warnings().reported.erase(cause);
    throw;
  }
}

}  // namespace ember
