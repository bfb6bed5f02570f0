#pragma once

// To use anything in ember::distributed, link ember::distributed.

#include <cstdint>
#include <memory>

#include "framework/autograd/variable.hpp"
#include "framework/data/loader.hpp"
#include "framework/data/metrics.hpp"

namespace ember::detail {
class Channel;
}

namespace ember::distributed {

/// The options of `ProcessGroup`.
struct ProcessGroupOptions {
  double timeout = 300;  ///< the seconds that a rank waits for another, before it throws
};

/// How `all_reduce` combines the ranks' elements. Only `sum` and `avg` take sparse Variables.
enum class ReduceOp : std::uint8_t { sum, avg, product, min, max };

/// The processes that `mpirun` started together, or this one alone if it was started without.
///
/// Every rank must construct it, and make the same calls in the same order, from one thread at a
/// time. Ranks that are out of step get an error that says so. No gradient flows through a call.
class ProcessGroup {
 public:
  /// Unless `EMBER_THREADS` is set, it lowers the number of threads to this rank's share of the
  /// machine.
  explicit ProcessGroup(const ProcessGroupOptions& options = {});
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup();

  /// This process's number, from 0, and how many there are.
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// The same among those on this machine.
  [[nodiscard]] int local_rank() const;
  [[nodiscard]] int local_size() const;
  /// This rank's GPU: a machine's ranks take its GPUs in turn. Throws if there is none.
  [[nodiscard]] Device gpu() const;

  /// Returns once all ranks have called it.
  void barrier();
  /// A copy of what rank `src` gives. Of what the others give, only the device counts.
  [[nodiscard]] Variable broadcast(const Variable& x, int src = 0);
  /// Each rank's Variable, in their order. Shapes, dtypes and splits may differ.
  [[nodiscard]] Variables all_gather(const Variable& x);
  /// The ranks' Variables combined, with the same bits on each. It is sparse if they all are.
  [[nodiscard]] Variable all_reduce(const Variable& x, ReduceOp op = ReduceOp::sum);
  /// The means over all ranks, of every name that any of them has.
  [[nodiscard]] data::Metrics all_reduce(const data::Metrics& metrics);
  /// Whether it holds on any rank, so that all leave a loop together.
  [[nodiscard]] bool any(bool condition);

  /// The options of a loader that gives this rank its part of each batch. All get rank 0's seed.
  [[nodiscard]] data::LoaderOptions shard(data::LoaderOptions options);

  /// The bytes that this process has sent to other ranks.
  [[nodiscard]] std::int64_t bytes_sent() const;

  /// For Ember's own layers.
  [[nodiscard]] detail::Channel& channel() const { return *channel_; }

 private:
  friend class ShardedEmbeddingBagCollection;

  std::shared_ptr<detail::Channel> channel_;
};

}  // namespace ember::distributed
