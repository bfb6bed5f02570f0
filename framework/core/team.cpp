#include "framework/core/team.hpp"

#include "framework/core/sanitizers.hpp"

#if EMBER_THREAD_SANITIZER
#include <thread>
#include <vector>
#else
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <optional>
#endif

namespace ember::detail {

#if EMBER_THREAD_SANITIZER

// ThreadSanitizer cannot see oneTBB's synchronisation, so this build uses plain threads.
struct Team::Arena {
  explicit Arena(int /*size*/) {}

  static void run(int members, FunctionRef<void(int)> work) {
    std::vector<std::jthread> threads;
    for (int member = 1; member < members; ++member) threads.emplace_back(work, member);
    work(0);
  }
};

#else

struct Team::Arena {
  std::optional<tbb::global_control> oversubscription;
  tbb::task_arena arena;

  explicit Arena(int size) : arena(size) {
    if (size > tbb::info::default_concurrency()) {
      oversubscription.emplace(tbb::global_control::max_allowed_parallelism, size);
    }
  }

  void run(int members, FunctionRef<void(int)> work) {
    // Every member takes on the caller's floating-point settings, which the context records here:
    // inside the arena they are already replaced by those of its first use.
    tbb::task_group_context context(tbb::task_group_context::isolated,
                                    tbb::task_group_context::fp_settings);
    arena.execute([&] {
      tbb::task_group group(context);
      for (int member = 1; member < members; ++member) group.run([work, member] { work(member); });
      group.run_and_wait([work] { work(0); });
    });
  }
};

#endif

Team::Team(int size) : size_(size), arena_(std::make_unique<Arena>(size)) {}

Team::~Team() = default;

void Team::run(int members, FunctionRef<void(int)> work) { arena_->run(members, work); }

}  // namespace ember::detail
