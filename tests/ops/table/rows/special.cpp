#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

using Between = QuantileInterpolation;

const Rows special_rows{
    {OP(log10(x[0])), {positive("*")}},
    {OP(asin(x[0])), {between(-0.9, 0.9, "*")}},
    {OP(acos(x[0])), {between(-0.9, 0.9, "*")}},
    {OP(atan(x[0])), {real("*")}},
    {OP(sinh(x[0])), {real("*")}},
    {OP(cosh(x[0])), {real("*")}},
    {OP(erfc(x[0])), {real("*")}},
    {OP(erfinv(x[0])), {between(-0.9, 0.9, "*")}},
    {OP(lgamma(x[0])), {between(0.5, 10, "*")}},
    {OP(digamma(x[0])), {between(0.5, 12, "*")}},
    {OP(Variables{lgamma(x[0]), digamma(x[0])}), {between(-1.8, -1.2, "*")}},
    {OP(polygamma(2, x[0])), {positive("*")}},
    {OP(xlogy(x[0], x[1])), {real("*"), positive("*")}},
    {OP(xlogy(x[0], x[1])), {real("n 1"), positive("m")}},
    {OP(Variables{xlogy(x[0], 3), xlogy(3, x[0])}), {positive("*")}},
    {OP(nan_to_num(x[0])), {real("*")}},

    {OP(clamp(x[0], x[1], x[2])), {real("*"), real("*"), real("*")}},
    {OP(clamp(x[0], x[1], x[2])), {real("n m"), between(-2, 0, "m"), between(0, 2, "n 1")}},
    {OP(Variables{clamp(x[0], x[1]), clamp(x[0], {}, x[1])}), {real("*"), real("*")}},

    {OP(cumprod(x[0], -1)), {real("*")}},
    {OP(cumprod(x[0], 0)), {real("n m")}},
    {OP(cummax(x[0], -1)), {real("*")}},
    {OP(cummin(x[0], 0)), {real("n m")}},
    {OP(logcumsumexp(x[0], -1)), {real("*")}},
    {OP(logcumsumexp(x[0], 0)), {real("n m")}},
    {OP(diff(x[0])), {real("* n")}},
    {OP(diff(x[0], 2, 0, {.prepend = x[1], .append = x[2]})),
     {real("n m"), real("1 m"), real("2 m")}},

    {OP(median(x[0])), {real("+")}},
    {OP(median(x[0], -1)), {real("* N")}},
    {OP(median(x[0], 0, {.keepdim = true})), {real("N m")}},
    {OP(quantile(x[0], 0.375)), {real("+")}},
    {OP(quantile(x[0], x[1], 1)), {real("n 5"), between(0.3, 0.45, "2")}},
    {OP(quantile(x[0], 0.375, 0, {.keepdim = true, .interpolation = Between::midpoint})),
     {real("N m")}},
    {OP(quantile(x[0], 0.375, -1, {.interpolation = Between::nearest})), {real("* N")}},
};

}  // namespace
}  // namespace ember::table
