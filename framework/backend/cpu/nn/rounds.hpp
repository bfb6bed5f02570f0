#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "framework/core/function_ref.hpp"

namespace ember::detail::cpu {

/// Takes tiles through rounds without a barrier: a band of sequences waits only for its own blocks.
/// A thread waits only for a tile that another is working on, so any one could finish alone.
class Rounds {
 public:
  using Work = FunctionRef<void(std::int64_t round, std::int64_t block, std::int64_t band)>;

  Rounds(std::int64_t blocks, std::int64_t bands)
      : blocks_(blocks),
        begun_(static_cast<std::size_t>(blocks * bands)),
        finished_(static_cast<std::size_t>(bands)) {}

  /// Works on a tile whose band has reached this round, unless another thread came first.
  bool attempt(std::int64_t round, std::int64_t block, std::int64_t band, Work work) {
    std::atomic<std::int64_t>& begun = begun_[band * blocks_ + block].value;
    if (std::int64_t seen = begun; seen != round || !begun.compare_exchange_strong(seen, round + 1))
      return false;
    try {
      work(round, block, band);
    } catch (...) {
      ++finished_[band].value;  // or the others would wait for ever
      throw;
    }
    ++finished_[band].value;
    return true;
  }

  /// Helps with the band's rounds before `goal`, until they are finished.
  void reach(std::int64_t goal, std::int64_t band, Work work) {
    for (std::int64_t round = 0; (round = finished_[band].value / blocks_) < goal;) {
      std::int64_t block = blocks_ - 1;
      while (block >= 0 && !attempt(round, block, band, work)) --block;
      if (block < 0) std::this_thread::yield();
    }
  }

 private:
  struct alignas(64) Counter {
    std::atomic<std::int64_t> value = 0;
  };

  std::int64_t blocks_;
  std::vector<Counter> begun_;     ///< the rounds of each tile
  std::vector<Counter> finished_;  ///< the tiles of each band, over all rounds
};

}  // namespace ember::detail::cpu
