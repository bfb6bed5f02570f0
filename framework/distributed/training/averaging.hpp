#pragma once

#include <string>
#include <vector>

#include "framework/distributed/group/collectives.hpp"

namespace ember::detail {

/// One parameter's gradient on this rank. Its tensor is undefined if there is none.
struct Gradient {
  Signature parameter;
  Value value;
};

/// Replaces each gradient by the mean over the ranks, in which a missing one counts as zeros. It is
/// dense if any rank's is, and missing only if all are. The dense ones are reduced as one flat
/// tensor, and are ready for kernels after `Channel::join_sums`.
void average(Channel& channel, const std::string& operation, std::vector<Gradient>& gradients);

}  // namespace ember::detail
