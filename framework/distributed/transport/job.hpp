#pragma once

// All that Ember asks of MPI. mpi.cpp has it, and no_mpi.cpp stands in where there is none.

#include <memory>
#include <optional>

#include "framework/distributed/transfer.hpp"

namespace ember::detail {

/// This process's place among those that were started together.
struct Job {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int cores = 0;  ///< its share of this machine's; 0 when it is alone
};

/// Whether `mpirun` or the like started this process.
[[nodiscard]] bool was_launched();

/// The first call starts MPI, if there is a job to join.
[[nodiscard]] const Job& join_job();

/// Ending MPI waits for every rank. After this the process ends without that, which also makes the
/// launcher end the others.
void give_up_on_job();

/// A transfer of host tensors that is under way. Any thread may have one, each with its own tag. If
/// it is destroyed unfinished, it goes on, and a successful exit waits for it.
class Delivery {
 public:
  Delivery(int tag, const Transfer& transfer);
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery();

  /// Moves it on, and names a rank that it still waits for.
  [[nodiscard]] std::optional<int> awaited();

  struct Requests;

 private:
  std::unique_ptr<Requests> requests_;
};

}  // namespace ember::detail
