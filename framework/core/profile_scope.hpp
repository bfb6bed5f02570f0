#pragma once

// The scopes that a Profiler times. While none is running, a scope only tests a flag.

#include <cstdint>
#include <string_view>

namespace ember {

/// What a stretch of time was spent on.
enum class Activity : std::uint8_t { forward, backward, region };

namespace detail {

/// Odd while a Profiler runs, and 2 more for each `OperationNames`.
extern int profiling;

[[gnu::cold]] void open_profile_scope(std::string_view name, Activity activity);
[[gnu::cold]] void close_profile_scope() noexcept;

template <Activity activity>
class [[nodiscard]] ProfileScope {
 public:
  /// `name` is any kind of string. It is read, and copied, only while a Profiler runs.
  template <class Name>
  [[nodiscard]] explicit ProfileScope(const Name& name)
      : open_(__atomic_load_n(&profiling, __ATOMIC_RELAXED) != 0) {
    if (open_) open_profile_scope(name, activity);
  }
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope() {
    if (open_) close_profile_scope();
  }

 private:
  bool open_;
};

}  // namespace detail

/// Counts the rest of the scope as one call of an operation, with all the operations inside it.
using ProfileOperation = detail::ProfileScope<Activity::forward>;
/// Times the rest of the scope under a name. The operations inside keep their own rows.
using ProfileRegion = detail::ProfileScope<Activity::region>;

}  // namespace ember
