#include "framework/core/threads/thread_pool.hpp"

#include "framework/core/fail.hpp"
#include "framework/core/memory/sanitizers.hpp"
#include "framework/core/system/host.hpp"

#if EMBER_THREAD_SANITIZER
#include <thread>
#include <vector>
#else
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#endif

namespace ember::detail {

#if EMBER_THREAD_SANITIZER

// ThreadSanitizer cannot see oneTBB's synchronisation, so this build uses plain threads.
struct ThreadPool::Arena {
  explicit Arena(int /*size*/) {}

  static void run(int workers, FunctionRef<void(int)> work) {
    std::vector<std::jthread> threads;
    for (int worker = 1; worker < workers; ++worker) threads.emplace_back(work, worker);
    work(0);
  }
};

#else

namespace {

/// oneTBB aborts the process where it cannot start a thread, so it is asked only for those that
/// can.
int startable_size(int wanted) {
  const std::size_t stack =
      tbb::global_control::active_value(tbb::global_control::thread_stack_size);
  const int size = 1 + startable_threads(wanted - 1, stack);
  if (size < wanted) {
    warn_once("threads", "the system's limits leave room for " + std::to_string(size) + " of " +
                             std::to_string(wanted) + " threads");
  }
  return size;
}

}  // namespace

struct ThreadPool::Arena {
  std::optional<tbb::global_control> oversubscription;
  tbb::task_arena arena;

  explicit Arena(int wanted) : arena(startable_size(wanted)) {
    const int size = arena.max_concurrency();
    if (size > tbb::info::default_concurrency()) {
      oversubscription.emplace(tbb::global_control::max_allowed_parallelism, size);
    }
    if (memory_rlimit()) start_threads(size);
  }

  /// Before tensors take the room for their stacks. The host program may allow oneTBB fewer, so the
  /// wait has an end.
  void start_threads(int size) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
    std::atomic<int> started = 0;
    run(size, [&](int /*worker*/) {
      ++started;
      while (started < size && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
    });
  }

  void run(int workers, FunctionRef<void(int)> work) {
    // Every worker takes on the caller's floating-point settings, which the context records here:
    // inside the arena they are already replaced by those of its first use.
    tbb::task_group_context context(tbb::task_group_context::isolated,
                                    tbb::task_group_context::fp_settings);
    arena.execute([&] {
      tbb::task_group group(context);
      for (int worker = 1; worker < workers; ++worker) group.run([work, worker] { work(worker); });
      group.run_and_wait([work] { work(0); });
    });
  }
};

#endif

ThreadPool::ThreadPool(int size) : size_(size) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int workers, FunctionRef<void(int)> work) {
  {
    const std::lock_guard lock(starting_);
    if (!arena_) arena_ = std::make_unique<Arena>(size_);
  }
  arena_->run(workers, work);
}

}  // namespace ember::detail
