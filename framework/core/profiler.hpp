#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "framework/core/profile_scope.hpp"

namespace ember {

/// The totals of one operation in one direction, or of one region.
struct ProfileRow {
  std::string name;
  Activity activity = Activity::forward;
  std::int64_t calls = 0;
  double seconds = 0;
  std::int64_t bytes = 0;  ///< allocated by the calling thread, whether or not freed again
};

namespace detail {

/// One closed scope. Times are nanoseconds since the Profiler started.
struct ProfileEvent {
  std::string name;
  Activity activity;
  bool is_nested;  ///< its cost is already part of another event in the same table
  int thread;
  std::int64_t start;
  std::int64_t duration;
  std::int64_t bytes;
};

}  // namespace detail

/// Records the operations of every thread, from its construction until `stop` or the end of its
/// scope. One may run at a time.
///
///     Profiler profiler;
///     loss_of(batch).backward();
///     std::cout << profiler;
class [[nodiscard]] Profiler {
 public:
  [[nodiscard]] Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() { stop(); }

  /// Ends the recording, and keeps what was recorded.
  void stop();

  /// The totals so far, slowest first. An operation that another one calls counts towards that one
  /// alone.
  [[nodiscard]] std::vector<ProfileRow> rows() const;
  /// Writes every call so far, nested ones too, as JSON for Perfetto or chrome://tracing.
  void save_chrome_trace(const std::string& path) const;

 private:
  friend void detail::close_profile_scope() noexcept;

  [[nodiscard]] std::vector<detail::ProfileEvent> events() const;

  std::int64_t start_ = 0;
  std::vector<detail::ProfileEvent> events_;
};

/// A table of the operations, with forward and backward side by side, and one of the regions.
[[nodiscard]] std::string to_string(const Profiler& profiler);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, const Profiler& profiler);

}  // namespace ember
