#include "tests/ops/table/table.hpp"

namespace ember::table {
namespace {

/// For a cast through float32: it is linear, so a long step is as good as a short one.
constexpr GradcheckOptions long_steps{.eps = 0.5, .atol = 1e-6};

const Rows variable_rows{
    {OP(x[0].clone()), {real("*")}},
    {OP(x[0].transpose(0, -1).contiguous()), {real("*")}},
    {OP(x[0].to(DType::float32).to(x[0].dtype())), {real("*")}, long_steps},
    {OP(x[0].to(DType::float32).to(x[0].dtype())), {sparse("n m", 1)}, long_steps},
    {OP(x[0].to(Device::cpu()).to(x[0].device())), {real("*")}},

    {UPDATE(y += x[1]), {real("*"), real("*")}},
    {UPDATE(y -= x[1]), {real("* m"), real("m")}},
    {UPDATE(y *= x[1]), {real("*"), real("*")}},
    {UPDATE(y /= x[1]), {real("*"), positive("*")}},
    {UPDATE(y *= x[1]), {constant(real("*")), real("*")}},
    {UPDATE(((y += 1) *= 3) /= 2), {real("*")}},
    {UPDATE(y *= y), {real("*")}},
    {UPDATE(y /= y.t()), {positive("n n")}},
    {UPDATE(y.copy_(x[1])), {real("* m"), real("m")}, {}, /*mixes_devices=*/true},
    {UPDATE(y.fill_(2)), {real("*")}},
    {UPDATE(y[0].zero_()), {real("N *")}},
    {UPDATE(y[1] = x[1]), {real("N *"), real("*")}, {}, /*mixes_devices=*/true},
    {UPDATE(y[0] = y[1] * 2), {real("N m")}},
    {UPDATE(y.t().slice(0, 1, {}, 2) *= x[1]), {real("n m"), real("n")}},
    {UPDATE(y.slice(0, 1) += y.slice(0, 0, -1)), {real("n m")}},
    {UPDATE(y.slice(0, 1) = y.slice(0, 0, -1)), {real("n m")}},
};

}  // namespace
}  // namespace ember::table
