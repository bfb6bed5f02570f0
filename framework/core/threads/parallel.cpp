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

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/small_blocks.hpp"
#include "framework/core/shape.hpp"
#include "framework/core/system/host.hpp"
#include "framework/core/threads/thread_pool.hpp"
#include "framework/core/threads/thread_scopes.hpp"

namespace ember {
namespace {

using detail::ceil_div;
using detail::ThreadPool;
using Body = FunctionRef<void(std::int64_t, std::int64_t)>;

constexpr int max_threads = 1024;

int default_thread_count() {
  const char* setting = std::getenv("EMBER_THREADS");
  if (setting == nullptr || *setting == '\0') return std::min(detail::usable_cores(), max_threads);
  const std::string_view text = setting;
  int count = 0;
  const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
  if (end != text.end() || count < 1 || count > max_threads) {
    fail("EMBER_THREADS is \"{}\", but must be a number from 1 to {}", text, max_threads);
  }
  return count;
}

std::mutex team_mutex;

/// Shared, so that a running loop survives `set_num_threads`. Never destroyed, so that loops can
/// run while the program exits.
std::shared_ptr<ThreadPool>& pool_slot() {
  static auto& slot = *new std::shared_ptr<ThreadPool>;
  return slot;
}

std::shared_ptr<ThreadPool> current_pool() {
  const std::lock_guard lock(team_mutex);
  if (!pool_slot()) pool_slot() = std::make_shared<ThreadPool>(default_thread_count());
  return pool_slot();
}

constinit thread_local bool inside_loop = false;

/// Work stealing with affinity: each worker starts on its own range of chunks, so that it meets the
/// same data in successive kernels, and then takes from the others.
class SharedLoop {
 public:
  SharedLoop(std::int64_t count, std::int64_t grain, Body body, int workers)
      : count_(count), grain_(grain), body_(body), stretches_(static_cast<std::size_t>(workers)) {
    const std::int64_t runs = ceil_div(count, grain);
    for (int worker = 0; worker < workers; ++worker) {
      stretches_[worker].next.store(runs * worker / workers, std::memory_order_relaxed);
      stretches_[worker].end = runs * (worker + 1) / workers;
    }
  }

  void work(int worker) noexcept {
    const detail::SerialScope nested_loops;
    try {
      for (std::size_t i = 0; i < stretches_.size(); ++i)
        drain(stretches_[(worker + i) % stretches_.size()]);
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
  detail::SmallBlockVector<Stretch> stretches_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

}  // namespace

detail::SerialScope::SerialScope() : before_(std::exchange(inside_loop, true)) {}

detail::SerialScope::~SerialScope() { inside_loop = before_; }

int get_num_threads() { return current_pool()->size(); }

void set_num_threads(int count) {
  if (count < 1 || count > max_threads) {
    fail("set_num_threads: expected 1 to {} threads, but got {}", max_threads, count);
  }
  const std::lock_guard lock(team_mutex);
  if (!pool_slot() || pool_slot()->size() != count)
    pool_slot() = std::make_shared<ThreadPool>(count);
}

void parallel_for(std::int64_t count, std::int64_t grain, Body body) {
  if (count < 0) fail("parallel_for: expected a count of 0 or more, but got {}", count);
  if (grain < 1) fail("parallel_for: expected a grain of 1 or more, but got {}", grain);
  detail::refuse_capture("calls parallel_for");
  const std::shared_ptr<ThreadPool> pool = count > grain && !inside_loop ? current_pool() : nullptr;
  if (!pool || pool->size() == 1) {
    for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
      end = begin + std::min(grain, count - begin);
      body(begin, end);
    }
    return;
  }
  const auto workers =
      static_cast<int>(std::min<std::int64_t>(pool->size(), ceil_div(count, grain)));
  SharedLoop loop(count, grain, body, workers);
  pool->run(workers, [&](int worker) { loop.work(worker); });
  loop.rethrow();
}

void parallel_for(std::int64_t count, Body body) {
  parallel_for(count, std::max<std::int64_t>(ceil_div(count, 64), 1), body);
}

}  // namespace ember
