#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

// clang-format off
const Family instance_norms(Family::without_out, {
  OPERATION("instance_norm", instance_norm(a["input"], {a.optional("running_mean"), a.optional("running_var"), a.optional("weight"), a.optional("bias"), a.get("use_input_stats", true), a.get("momentum", 0.1), a.get("eps", 1e-5)})),
});
// clang-format on

}  // namespace
}  // namespace conformance
