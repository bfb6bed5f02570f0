#include "framework/distributed/transport/job.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace ember::detail {

bool was_launched() {
  // Open MPI's mpirun, and the interfaces through which MPICH and Slurm start ranks.
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace ember::detail
