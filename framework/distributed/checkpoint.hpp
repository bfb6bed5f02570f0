#pragma once

#include <string>

#include "framework/distributed/process_group.hpp"
#include "framework/io/checkpoint.hpp"

namespace ember::distributed {

/// Rank 0 saves its parts, as `io::save_checkpoint` does, and every rank's default generator.
/// Sharded tables and their optimizer state are saved whole, a slab at a time. All ranks return
/// once the file is whole, or else all throw.
void save_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group);

/// Rank 0 reads the file and sends the parts to the others, so it alone needs to see it. Any number
/// of ranks may have saved it; if their generators differed, or differ now, each gets one of its
/// own.
void load_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group,
                     const io::CheckpointOptions& options = {});

}  // namespace ember::distributed
