#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

const Rows math_rows{
    {OP(exp(x[0])), {real("*")}},
    {OP(expm1(x[0])), {real("*")}},
    {OP(sin(x[0])), {real("*")}},
    {OP(cos(x[0])), {real("*")}},
    {OP(erf(x[0])), {real("*")}},
    {OP(sqrt(x[0])), {positive("*")}},
    {OP(rsqrt(x[0])), {positive("*")}},
    {OP(log(x[0])), {positive("*")}},
    {OP(log2(x[0])), {positive("*")}},
    {OP(log1p(x[0])), {between(-0.5, 2, "*")}},
    {OP(tan(x[0])), {between(-1.2, 1.2, "*")}},
    {OP(atan2(x[0], x[1])), {positive("*"), real("*")}},
    {OP(atan2(x[0], x[1])), {real("n 1"), between(-2, -0.5, "m")}},
    {OP(Variables{atan2(x[0], 2), atan2(2, x[0])}), {real("*")}},
    {OP(logaddexp(x[0], x[1])), {real("*"), real("*")}},
    {OP(logaddexp(x[0], 1)), {real("*")}},
};

}  // namespace
}  // namespace ember::table
