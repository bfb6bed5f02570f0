#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Variable resample(Arguments& a) {
  using enum Interpolation;
  InterpolateOptions options{
      .size = a.get("size", Spatial()),
      .mode = a.choice<Interpolation>(
          "mode",
          {{"nearest", nearest}, {"linear", linear}, {"bilinear", linear}, {"trilinear", linear}}),
      .align_corners = a.get("align_corners", false)};
  options.scale_factor.values = a.get("scale_factor", std::vector<double>());
  return interpolate(a["input"], options);
}

// clang-format off
const Family layers(Family::without_out, {
  OPERATION("batch_norm", batch_norm(a["input"], a.optional("running_mean"), a.optional("running_var"), {a.optional("weight"), a.optional("bias"), a.get("training", false), a.get("momentum", 0.1), a.get("eps", 1e-5)})),
  OPERATION("group_norm", group_norm(a["input"], a.integer("num_groups"), {a.optional("weight"), a.optional("bias"), a.get("eps", 1e-5)})),
  {"interpolate", resample},
});
// clang-format on

}  // namespace
}  // namespace conformance
