#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

// clang-format off
const Family products(Family::with_out, {
  OPERATION("matmul", matmul(a["input"], a["other"], {.out = a.out()})),
  OPERATION("linear", linear(a["input"], a["weight"], a.optional("bias"), {.out = a.out()})),
});
// clang-format on

}  // namespace
}  // namespace conformance
