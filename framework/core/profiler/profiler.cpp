#include "framework/core/profiler.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <new>
#include <span>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/profiler/operation_names.hpp"
#include "framework/core/system/gpu_driver.hpp"

namespace ember {
namespace {

struct OpenScope {
  std::string name;
  Activity activity;
  std::uint64_t run;
  std::int64_t start;
  std::int64_t bytes_before;
};

std::mutex mutex;  // guards `running` and every Profiler's events
Profiler* running = nullptr;
/// Counts the Profilers, so that none sees a scope that was opened under an earlier one.
std::atomic<std::uint64_t> current_run = 0;
thread_local std::vector<OpenScope> open_scopes;

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int thread_number() {
  static std::atomic<int> threads = 0;
  static thread_local const int number = ++threads;
  return number;
}

/// An operation is part of any operation around it, and a region of one with the same name.
bool is_part_of(const OpenScope& inner, const OpenScope& outer) {
  if (inner.run != outer.run) return false;
  if (inner.activity != Activity::region) return outer.activity != Activity::region;
  return outer.activity == Activity::region && outer.name == inner.name;
}

}  // namespace

int detail::profiling = 0;

detail::OperationNames::OperationNames() : outer_(open_scopes.size()) {
  __atomic_fetch_add(&profiling, 2, __ATOMIC_RELAXED);
}

detail::OperationNames::~OperationNames() { __atomic_fetch_sub(&profiling, 2, __ATOMIC_RELAXED); }

std::string detail::OperationNames::current() const {
  for (const OpenScope& scope : std::span(open_scopes).subspan(outer_)) {
    if (scope.activity == Activity::forward) return scope.name;
    if (scope.activity == Activity::backward) return scope.name + " backward";
  }
  return {};
}

void detail::open_profile_scope(std::string_view name, Activity activity) {
  open_scopes.push_back(
      {std::string(name), activity, current_run, now(), bytes_allocated_by_thread()});
}

void detail::close_profile_scope() noexcept {
  if (__atomic_load_n(&profiling, __ATOMIC_RELAXED) % 2 == 0) return open_scopes.pop_back();
  wait_for_used_gpus();  // or a later scope would be charged with this one's kernels
  const std::int64_t end = now();
  OpenScope scope = std::move(open_scopes.back());
  open_scopes.pop_back();
  const bool is_nested = std::ranges::any_of(
      open_scopes, [&](const OpenScope& outer) { return is_part_of(scope, outer); });

  const std::lock_guard lock(mutex);
  if (running == nullptr || scope.run != current_run) return;
  try {
    running->events_.push_back({std::move(scope.name), scope.activity, is_nested, thread_number(),
                                scope.start - running->start_, end - scope.start,
                                bytes_allocated_by_thread() - scope.bytes_before});
  } catch (const std::bad_alloc&) {
    __atomic_fetch_and(&profiling, ~1, __ATOMIC_RELAXED);  // the recording ends early
  }
}

Profiler::Profiler() {
  const std::lock_guard lock(mutex);
  if (running != nullptr) fail("Profiler: another one is running; stop() it first");
  running = this;
  start_ = now();
  ++current_run;
  __atomic_fetch_or(&detail::profiling, 1, __ATOMIC_RELAXED);
}

void Profiler::stop() {
  const std::lock_guard lock(mutex);
  if (running != this) return;
  running = nullptr;
  __atomic_fetch_and(&detail::profiling, ~1, __ATOMIC_RELAXED);
}

std::vector<detail::ProfileEvent> Profiler::events() const {
  const std::lock_guard lock(mutex);
  return events_;
}

}  // namespace ember
