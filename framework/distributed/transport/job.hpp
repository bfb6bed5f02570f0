#pragma once

// All that Ember asks of MPI. mpi.cpp has it, and no_mpi.cpp stands in where there is none.

#include <memory>
#include <optional>

#include "framework/distributed/transport/transfer.hpp"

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

/// `MPI_Finalize` waits for every rank. After this call the process exits without it, which also
/// makes the launcher end the others.
void skip_mpi_finalize();

/// A transfer of host tensors that is under way. Any thread may have one, each with its own tag. If
/// it is destroyed unfinished, it goes on, and a successful exit waits for it.
class PendingTransfer {
 public:
  PendingTransfer(int tag, const Transfer& transfer);
  PendingTransfer(const PendingTransfer&) = delete;
  PendingTransfer& operator=(const PendingTransfer&) = delete;
  ~PendingTransfer();

  /// Polls it, and returns a rank that it still waits for.
  [[nodiscard]] std::optional<int> awaited();

  struct Requests;

 private:
  std::unique_ptr<Requests> requests_;
};

}  // namespace ember::detail
