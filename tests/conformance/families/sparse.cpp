#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Variable leaf_like(const Variable& gradient) {
  return zeros(gradient.shape(),
               {.dtype = gradient.dtype(), .device = gradient.device(), .requires_grad = true});
}

/// A number whose backward pass hands `gradient` to `leaf`.
Variable delivery(const Variable& leaf, const Variable& gradient) {
  return record(
      "delivery", zeros({}, {.dtype = leaf.dtype(), .device = leaf.device()}),
      wrt(leaf, [](const Variable& /*g*/, const Variable& held) { return held; }, gradient));
}

Variable accumulate_pass_by_pass(Arguments& a) {
  const auto gradients = a.get<Variables>("gradients");
  const Variable leaf = leaf_like(gradients.at(0));
  for (const Variable& gradient : gradients) delivery(leaf, gradient).backward();
  return leaf.grad();
}

Variable accumulate_in_one_pass(Arguments& a) {
  const auto gradients = a.get<Variables>("gradients");
  const Variable leaf = leaf_like(gradients.at(0));
  Variable total = delivery(leaf, gradients[0]);
  for (std::size_t i = 1; i < gradients.size(); ++i) total = total + delivery(leaf, gradients[i]);
  total.backward();
  return leaf.grad();
}

// clang-format off
const Family algebra(Family::without_out, {
  OPERATION("sparse.add", add(a["input"], a["other"], {.alpha = a.get<Scalar>("alpha", 1)})),
  OPERATION("sparse.sub", sub(a["input"], a["other"], {.alpha = a.get<Scalar>("alpha", 1)})),
  OPERATION("sparse.mul", mul(a.operand("input"), a.operand("other"))),
  OPERATION("sparse.matmul", matmul(a["input"], a["other"])),
  OPERATION("sparse.sparse_matmul", matmul(a["input"], a["other"])),
  OPERATION("sparse.sampled_addmm", sampled_addmm(a["input"], a["mat1"], a["mat2"], {.beta = a.get<double>("beta", 1), .alpha = a.get<double>("alpha", 1)})),
  OPERATION("sparse.softmax", softmax(a["input"], a.integer("dim"))),
  OPERATION("sparse.log_softmax", log_softmax(a["input"], a.integer("dim"))),
  OPERATION("sparse.transpose", transpose(a["input"], a.integer("dim0"), a.integer("dim1"))),
  OPERATION("sparse.sum", sum(a["input"])),
  OPERATION("sparse.to_sparse", to_sparse(a["input"], a.get<int>("sparse_dim"))),
  OPERATION("sparse.coalesce", coalesce(a["input"])),
  OPERATION("sparse.to_dense", to_dense(a["input"])),
  {"accumulate", accumulate_pass_by_pass},
  {"accumulate", accumulate_in_one_pass},
});
// clang-format on

}  // namespace
}  // namespace conformance
