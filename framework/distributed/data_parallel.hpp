#pragma once

#include <cstdint>
#include <memory>

#include "framework/autograd/grad_mode.hpp"
#include "framework/distributed/process_group.hpp"
#include "framework/nn/module.hpp"

namespace ember::distributed {

/// The options of `DataParallel`.
struct DataParallelOptions {
  /// After each exchange, give every rank rank 0's values of the buffers that have changed.
  bool broadcast_buffers = true;
  /// Gradients are reduced in buckets of about this many MiB, and the first in one of at most 1.
  double bucket_cap_mb = 25;
};

/// While it lives, each backward through the model ends with the mean of the ranks' gradients, with
/// the same bits on all. Communication overlaps with backward.
///
///     distributed::ProcessGroup group;
///     distributed::DataParallel parallel(model, group);
///     data::DataLoader loader(dataset, group.shard({.batch_size = 32, .shuffle = true}));
class DataParallel {
 public:
  /// Gives every rank rank 0's parameters and buffers. Throws on all if their models differ.
  /// It refers to the model, which must stay where it is.
  [[nodiscard]] DataParallel(nn::Module& model, ProcessGroup& group,
                             const DataParallelOptions& options = {});
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  /// Until the end of the scope, gradients only add up on each rank. The next exchange averages all
  /// that has gathered: `const auto local = parallel.no_sync(step % 4 != 3);`
  struct [[nodiscard]] NoSync : private detail::ModeGuard {
    using ModeGuard::ModeGuard;
  };
  /// Opens such a scope. With `false` it changes nothing.
  NoSync no_sync(bool skip = true) { return {exchanges_, exchanges_ && !skip}; }

  /// Averages the gradients as they are now. A rank that runs no backward through the model, while
  /// others do, calls this in its place.
  void synchronize();

 private:
  class Exchange;

  bool exchanges_ = true;
  std::unique_ptr<Exchange> exchange_;  ///< null in a group of one
};

}  // namespace ember::distributed
