#pragma once

// What epochs over data sets and over streams share.

#include <algorithm>
#include <cstdint>
#include <memory>

#include "framework/core/random/philox.hpp"
#include "framework/data/loader.hpp"

namespace ember::detail {

/// Independent random streams, so that none depends on how much another has drawn.
enum class RandomStream : std::uint64_t { loader, epoch, order, batch, sample };

[[nodiscard]] inline std::uint64_t seed_for(RandomStream stream, std::uint64_t key,
                                            std::uint64_t number) {
  const auto words = philox({key, static_cast<std::uint64_t>(stream)}, number);
  return std::uint64_t{words[0]} << 32 | words[1];
}

/// How an epoch's order, from some position on, is cut into steps, and each step among the ranks.
class Steps {
 public:
  /// One rank's part of a step, as positions in the order.
  struct Share {
    std::int64_t first = 0;
    std::int64_t samples = 0;
    std::int64_t step_samples = 0;  ///< of all ranks
  };

  Steps(const data::LoaderOptions& options, std::int64_t start, std::int64_t end)
      : start_(start),
        left_(std::max<std::int64_t>(end - start, 0)),
        rank_(options.rank),
        ranks_(options.world_size),
        stride_(std::min(options.batch_size, left_ + 1) * ranks_),  // the cap avoids overflow
        count_(options.drop_last ? left_ / stride_ : ceil_div(left_, stride_)) {}

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// A rank without samples gets the step's first as a dummy.
  [[nodiscard]] Share share(std::int64_t step) const {
    const std::int64_t all = std::min(stride_, left_ - step * stride_);
    const std::int64_t samples = all / ranks_ + (rank_ < all % ranks_ ? 1 : 0);
    const std::int64_t before = all / ranks_ * rank_ + std::min(rank_, all % ranks_);
    return {start_ + step * stride_ + (samples > 0 ? before : 0), samples, all};
  }

 private:
  std::int64_t start_;
  std::int64_t left_;
  std::int64_t rank_;
  std::int64_t ranks_;
  std::int64_t stride_;
  std::int64_t count_;
};

struct LoadedStep {
  std::shared_ptr<void> batch;
  Steps::Share share;
};

}  // namespace ember::detail
