#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

Variable wave(const Variable& x) { return sin(x) * x.sum(); }
Variable height(const Variable& x) { return wave(x).sum(); }
Variables mixed(const Variables& in) { return {wave(in[0]) * in[1], checkpoint(wave, in[1])}; }

constexpr FunctionalOptions keep{.create_graph = true};

const Rows functional_rows{
    {OP(checkpoint(wave, x[0])), {real("*")}},
    {OP(checkpoint(mixed, {x[0], x[1]})), {real("n k"), real("k")}},
    {OP(jacobian(wave, x[0], keep)), {real("2 3")}},
    {OP(hessian(height, x[0], keep)), {real("3")}},
    {OP(vjp(wave, x[0], x[1], keep)), {real("*"), real("*")}},
    {OP(jvp(wave, x[0], x[1], keep)), {real("*"), real("*")}},
    {OP(hvp(height, x[0], x[1], keep)), {real("*"), real("*")}},
};

}  // namespace
}  // namespace ember::table
