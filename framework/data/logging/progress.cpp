#include "framework/data/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/shape.hpp"
#include "framework/data/logging/progress_text.hpp"

namespace ember::data {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double seconds_between_frames = 0.1;
/// However slow the loop, a log shows this often that it is alive.
constexpr double seconds_between_lines = 60;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_terminal() { return isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb"; }

bool has_unicode() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string_view locale = environment(name);
    if (!locale.empty()) return locale.ends_with("UTF-8") || locale.ends_with("utf8");
  }
  return false;
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void emit(const std::string& text) {
  std::fflush(stdout);  // where both streams go to one place, lines keep their order
  std::fputs(text.c_str(), stderr);
  std::fflush(stderr);
}

}  // namespace

struct Progress::State {
  std::mutex mutex;
  detail::ProgressStatus status;
  Clock::time_point start = Clock::now();
  bool terminal = is_terminal();
  double shown_at = 0;
  std::int64_t shown_done = 0;

  void read_clock() {
    status.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }

  [[nodiscard]] bool is_due() const {
    const double waited = status.seconds - shown_at;
    if (terminal) return waited >= seconds_between_frames;
    if (waited >= seconds_between_lines) return true;
    const std::int64_t quarter = detail::ceil_div(status.total, 4);
    return status.done < status.total && status.done / quarter > shown_done / quarter;
  }

  void show() {
    shown_at = status.seconds;
    shown_done = status.done;
    if (terminal) {
      // Writing to the last column would wrap the line on some terminals.
      const std::string bar = progress_bar(status, terminal_columns() - 1, has_unicode());
      emit("\r" + bar + "\x1b[K" + (status.finished ? "\n" : ""));
    } else {
      emit(progress_line(status) + "\n");
    }
  }
};

Progress::Progress(std::string label, std::int64_t total, const ProgressOptions& options)
    : state_(std::make_unique<State>()) {
  if (total < 0) fail("Progress: expected a total of 0 steps or more, but got {}", total);
  if (options.initial < 0)
    fail("Progress: expected 0 initial steps or more, but got {}", options.initial);
  state_->status = {.label = std::move(label),
                    .total = total,
                    .initial = options.initial,
                    .done = options.initial,
                    .finished = options.disable};
  state_->shown_done = options.initial;
  if (state_->terminal && !options.disable) state_->show();
}

Progress::~Progress() { finish(); }

void Progress::advance(std::int64_t steps) {
  if (steps < 0) fail("Progress::advance: expected 0 steps or more, but got {}", steps);
  const std::lock_guard lock(state_->mutex);
  if (state_->status.finished) return;
  state_->status.done += std::min(steps, INT64_MAX - state_->status.done);
  state_->read_clock();
  if (state_->is_due()) state_->show();
}

void Progress::set(const std::string& name, double value) {
  const std::lock_guard lock(state_->mutex);
  auto& values = state_->status.values;
  const auto known = std::ranges::find(values, name, &std::pair<std::string, double>::first);
  if (known != values.end()) {
    known->second = value;
  } else {
    values.emplace_back(name, value);
  }
}

void Progress::set(const Scalars& values) {
  for (const auto& [name, value] : values) set(name, value);
}

void Progress::finish() {
  const std::lock_guard lock(state_->mutex);
  if (std::exchange(state_->status.finished, true)) return;
  state_->read_clock();
  state_->show();
}

}  // namespace ember::data
