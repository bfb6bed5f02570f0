// Runs a grid, one block at a time. A warp runs as far as it can before the next one starts, and so
// does a lane within its warp, which is the schedule that a missing barrier survives least.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/core/function_ref.hpp"
#include "tests/emulator/fiber.hpp"
#include "tests/emulator/streams.hpp"

// NOLINTBEGIN(readability-identifier-naming)
uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace emulator {
namespace {

constexpr int warp_size = 32;
constexpr int max_threads = 1024;

bool& reversed_order() {
  static bool reversed = [] {
    const char* const order = std::getenv("EMBER_THREAD_ORDER");
    return order != nullptr && std::string_view(order) == "reversed";
  }();
  return reversed;
}

std::uint64_t volume(dim3 extents) { return std::uint64_t{extents.x} * extents.y * extents.z; }

uint3 place_in(dim3 extents, std::uint64_t number) {
  if (number < extents.x) return {static_cast<unsigned>(number), 0, 0};
  return {static_cast<unsigned>(number % extents.x),
          static_cast<unsigned>(number / extents.x % extents.y),
          static_cast<unsigned>(number / extents.x / extents.y)};
}

class Scheduler {
 public:
  /// Returns what went wrong, or null.
  const char* run(const cudaLaunchConfig_t& config, const ember::FunctionRef<void()>& kernel) {
    kernel_ = &kernel;
    reversed_ = is_reversed();
    fault_ = nullptr;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    size_ = static_cast<int>(volume(blockDim));
    for (int i = 0; i < size_; ++i) threads_[i].index = place_in(blockDim, i);
    shared_ = std::vector<std::byte>(config.dynamicSmemBytes);

    const std::uint64_t blocks = volume(gridDim);
    for (std::uint64_t i = 0; i < blocks && fault_ == nullptr; ++i) {
      blockIdx = place_in(gridDim, reversed_ ? blocks - 1 - i : i);
      std::ranges::fill(shared_, std::byte{0xFF});
      run_block();
    }
    if (fault_ != nullptr) retire_fibers();
    return fault_;
  }

  int meet_block(bool vote, int line) {
    threads_[current_].offer = vote ? 1 : 0;
    wait(State::at_barrier, static_cast<unsigned>(line));
    return votes_;
  }

  const WarpValues& meet_warp(unsigned mask, std::uint64_t offer) {
    if ((mask >> lane() & 1U) == 0) trap("a lane is missing from its own mask");
    threads_[current_].offer = offer;
    wait(State::at_shuffle, mask);
    values_.present = threads_[current_].meeting;
    return values_;
  }

  [[noreturn]] void trap(const char* why) {
    fault_ = why;
    while (true) threads_[current_].fiber->suspend();
  }

  [[nodiscard]] int lane() const { return current_ % warp_size; }
  [[nodiscard]] void* shared() { return shared_.data(); }

  static Scheduler& get() {
    static Scheduler& scheduler = *new Scheduler;
    return scheduler;
  }

 private:
  enum class State : std::uint8_t { ready, at_shuffle, at_barrier, done };

  struct Thread {
    uint3 index;
    State state;
    unsigned meeting;  ///< a shuffle's mask, or a barrier's line
    std::uint64_t offer;
    Fiber* fiber;  ///< null unless it has started and not finished
  };

  [[nodiscard]] int in_turn(int turn, int count) const {
    return reversed_ ? count - 1 - turn : turn;
  }

  void run_block() {
    for (int i = 0; i < size_; ++i) threads_[i].state = State::ready;
    has_waited_ = false;
    const int warps = (size_ + warp_size - 1) / warp_size;
    do {
      for (int turn = 0; turn < warps; ++turn) {
        const int first = in_turn(turn, warps) * warp_size;
        run_warp(first, std::min(warp_size, size_ - first));
        if (fault_ != nullptr || (!has_waited_ && finished_last())) return;
      }
    } while (pass_barrier());
  }

  [[nodiscard]] bool finished_last() const { return current_ == in_turn(size_ - 1, size_); }

  void run_warp(int first, int lanes) {
    do {
      for (int turn = 0; turn < lanes && fault_ == nullptr; ++turn) {
        const int number = first + in_turn(turn, lanes);
        if (threads_[number].state == State::ready) resume(number);
      }
    } while (fault_ == nullptr && pass_shuffles(std::span(threads_).subspan(first, lanes)));
  }

  void resume(int number) {
    Thread& thread = threads_[number];
    if (thread.fiber == nullptr) thread.fiber = idle_fiber();
    current_ = number;
    threadIdx = thread.index;
    thread.fiber->resume();
  }

  /// Until a thread waits, one fiber runs them all in a plain loop.
  [[noreturn]] void serve() {
    while (true) {
      (*kernel_)();
      Thread& thread = threads_[current_];
      Fiber* const fiber = std::exchange(thread.fiber, nullptr);
      thread.state = State::done;
      if (has_waited_ || finished_last()) {
        idle_.push_back(fiber);
        fiber->suspend();
      } else {
        current_ += reversed_ ? -1 : 1;
        threads_[current_].fiber = fiber;
        threadIdx = threads_[current_].index;
      }
    }
  }

  void wait(State state, unsigned meeting) {
    Thread& thread = threads_[current_];
    thread.state = state;
    thread.meeting = meeting;
    has_waited_ = true;
    thread.fiber->suspend();
  }

  bool pass_shuffles(std::span<Thread> warp) {
    bool passed = false;
    for (const Thread& leader : warp) {
      if (leader.state != State::at_shuffle) continue;
      const unsigned mask = leader.meeting;
      unsigned alive = 0;
      unsigned arrived = 0;
      for (std::size_t i = 0; i < warp.size(); ++i) {
        if (warp[i].state != State::done) alive |= 1U << i;
        if (warp[i].state == State::at_shuffle && warp[i].meeting == mask) arrived |= 1U << i;
      }
      if (arrived != (mask & alive)) continue;
      for (unsigned rest = arrived; rest != 0; rest &= rest - 1) {
        const int i = std::countr_zero(rest);
        values_.of_lane[i] = warp[i].offer;
        warp[i].meeting = arrived;
        warp[i].state = State::ready;
      }
      passed = true;
    }
    return passed;
  }

  bool pass_barrier() {
    const auto block = std::span(threads_).first(size_);
    if (std::ranges::all_of(block, [](const Thread& t) { return t.state == State::done; }))
      return false;
    votes_ = 0;
    for (Thread& thread : block) {
      if (thread.state != State::at_barrier || thread.meeting != block[0].meeting) {
        fault_ = "only some threads reached a barrier or a shuffle";
        return false;
      }
      votes_ += static_cast<int>(thread.offer);
      thread.state = State::ready;
    }
    return true;
  }

  Fiber* idle_fiber() {
    if (idle_.empty()) return new Fiber([] { get().serve(); });
    Fiber* const fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void retire_fibers() {
    for (Thread& thread : threads_) {
      if (thread.fiber != nullptr) retired_.push_back(std::exchange(thread.fiber, nullptr));
    }
  }

  const ember::FunctionRef<void()>* kernel_ = nullptr;
  bool reversed_ = false;
  const char* fault_ = nullptr;
  std::array<Thread, max_threads> threads_ = {};
  int size_ = 0;
  int current_ = 0;
  bool has_waited_ = false;
  int votes_ = 0;
  WarpValues values_ = {};
  std::vector<std::byte> shared_;
  std::vector<Fiber*> idle_;
  std::vector<Fiber*> retired_;  ///< a fault left them in the middle of a kernel
};

bool is_valid(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  return volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535 &&
         volume(block) > 0 && volume(block) <= max_threads && block.z <= 64 &&
         config.dynamicSmemBytes <= 48 << 10;
}

}  // namespace

void set_reversed(bool reversed) { reversed_order() = reversed; }
bool is_reversed() { return reversed_order(); }

cudaError_t launch_grid(const cudaLaunchConfig_t& config, void (*thread)(const void*),
                        const void* arguments, std::size_t bytes) {
  if (!is_valid(config)) return refuse(cudaErrorInvalidConfiguration, "the grid is out of bounds");
  if (use_current_device() != device_of(config.stream))
    return refuse(cudaErrorInvalidResourceHandle, "the stream is not the current device's");
  const auto* const first = static_cast<const std::byte*>(arguments);
  return launch(config.stream, [config, thread, copy = std::vector(first, first + bytes)] {
    const char* const fault = Scheduler::get().run(config, [&] { thread(copy.data()); });
    if (fault != nullptr) throw std::runtime_error(fault);
  });
}

int meet_block(bool vote, int line) { return Scheduler::get().meet_block(vote, line); }

const WarpValues& meet_warp(unsigned mask, std::uint64_t offer) {
  return Scheduler::get().meet_warp(mask, offer);
}

void trap(const char* why) { Scheduler::get().trap(why); }
int lane() { return Scheduler::get().lane(); }
void* dynamic_shared() { return Scheduler::get().shared(); }

}  // namespace emulator
