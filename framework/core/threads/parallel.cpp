#include "framework/core/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/host.hpp"
#include "framework/core/pool.hpp"
#include "framework/core/shape.hpp"
#include "framework/core/team.hpp"
#include "framework/core/thread_scopes.hpp"

namespace ember {
namespace {

using detail::ceil_div;
using detail::Team;
using Body = FunctionRef<void(std::int64_t, std::int64_t)>;

constexpr int most_threads = 1024;

int default_thread_count() {
  const char* setting = std::getenv("EMBER_THREADS");
  if (setting == nullptr || *setting == '\0') return std::min(detail::usable_cores(), most_threads);
  const std::string_view text = setting;
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  if (end != text.end() || count < 1 || count > most_threads) {
    fail("EMBER_THREADS is \"{}\", but must be a number from 1 to {}", text, most_threads);
  }
  return count;
}

std::mutex team_mutex;

/// Shared, so that a running loop survives `set_num_threads`. Never destroyed, so that loops can
/// run while the program exits.
std::shared_ptr<Team>& team_slot() {
  static auto& slot = *new std::shared_ptr<Team>;
  return slot;
}

std::shared_ptr<Team> current_team() {
  const std::lock_guard lock(team_mutex);
  if (!team_slot()) team_slot() = std::make_shared<Team>(default_thread_count());
  return team_slot();
}

constinit thread_local bool inside_loop = false;

/// Each member starts on its own stretch of runs, so that it meets the same data in successive
/// kernels, and then helps the others.
class SharedLoop {
 public:
  SharedLoop(std::int64_t count, std::int64_t grain, Body body, int members)
      : count_(count), grain_(grain), body_(body), stretches_(static_cast<std::size_t>(members)) {
    const std::int64_t runs = ceil_div(count, grain);
    for (int member = 0; member < members; ++member) {
      stretches_[member].next.store(runs * member / members, std::memory_order_relaxed);
      stretches_[member].end = runs * (member + 1) / members;
    }
  }

  void work(int member) noexcept {
    const detail::StayOnThread nested_loops;
    try {
      for (std::size_t i = 0; i < stretches_.size(); ++i)
        drain(stretches_[(member + i) % stretches_.size()]);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(detail::block_alignment) Stretch {
    std::atomic<std::int64_t> next = 0;
    std::int64_t end = 0;
  };

  void drain(Stretch& stretch) {
    while (!failed_.load(std::memory_order_relaxed)) {
      const std::int64_t run = stretch.next.fetch_add(1, std::memory_order_relaxed);
      if (run >= stretch.end) return;
      body_(run * grain_, run * grain_ + std::min(grain_, count_ - run * grain_));
    }
  }

  std::int64_t count_;
  std::int64_t grain_;
  Body body_;
  detail::PoolVector<Stretch> stretches_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace

detail::StayOnThread::StayOnThread() : before_(std::exchange(inside_loop, true)) {}

detail::StayOnThread::~StayOnThread() { inside_loop = before_; }

int get_num_threads() { return current_team()->size(); }

void set_num_threads(int count) {
  if (count < 1 || count > most_threads) {
    fail("set_num_threads: expected 1 to {} threads, but got {}", most_threads, count);
  }
  const std::lock_guard lock(team_mutex);
  if (!team_slot() || team_slot()->size() != count) team_slot() = std::make_shared<Team>(count);
}

void parallel_for(std::int64_t count, std::int64_t grain, Body body) {
  if (count < 0) fail("parallel_for: expected a count of 0 or more, but got {}", count);
  if (grain < 1) fail("parallel_for: expected a grain of 1 or more, but got {}", grain);
  const std::shared_ptr<Team> team = count > grain && !inside_loop ? current_team() : nullptr;
  if (!team || team->size() == 1) {
    for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
      end = begin + std::min(grain, count - begin);
      body(begin, end);
    }
    return;
  }
  const auto members =
      static_cast<int>(std::min<std::int64_t>(team->size(), ceil_div(count, grain)));
  SharedLoop loop(count, grain, body, members);
  team->run(members, [&](int member) { loop.work(member); });
  loop.rethrow();
}

void parallel_for(std::int64_t count, Body body) {
  parallel_for(count, std::max<std::int64_t>(ceil_div(count, 64), 1), body);
}

}  // namespace ember
