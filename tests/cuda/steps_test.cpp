// Optimizer steps and clipping, which a GPU does for many parameters at once.

#include "tests/compile/twins.hpp"
#include "tests/cuda/against_cpu.hpp"
#include "tests/support/deferred.hpp"
#include "tests/support/tables.hpp"

namespace ember::test {
namespace {

std::vector<MakeOptimizer> dense_optimizers() {
  return {maker_of<optim::SGD>({.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1}),
          maker_of<optim::RowwiseAdagrad>({.lr = 0.1, .weight_decay = 0.1}),
          maker_of<optim::RMSprop>({.lr = 0.1, .momentum = 0.5, .centered = true}),
          maker_of<optim::AdamW>({.lr = 0.1, .amsgrad = true})};
}

/// Of every float dtype, with gradients. Some are empty, misaligned, transposed or many blocks
/// long.
Variables assorted_parameters(Device device) {
  manual_seed(2);
  Variables all;
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float64, DType::float16}) {
    const auto draw = [&](const Shape& shape) { return randn(shape).to(dtype).to(device); };
    for (const Variable& values :
         {draw({3, 1100}), draw({}), draw({0, 2}), draw({5, 4}).transpose(0, 1),
          draw({70}).narrow(0, 1, 67), draw({300, 3})}) {
      all.push_back(values.detach().requires_grad_());
      all.back().set_grad(draw(values.shape()));
    }
  }
  return all;
}

Variables on_host(Variables all) {
  for (Variable& x : all) x = to_dense(x.detach()).to(Device::cpu());
  return all;
}

Variables gradients_on_host(Variables parameters) {
  for (Variable& parameter : parameters) parameter = parameter.grad();
  return on_host(parameters);
}

TEST_CASE("parameters that step together get the bits that each gets alone, and the CPU's values") {
  for (const MakeOptimizer& make : dense_optimizers()) {
    const auto stepped = [&](Device device, bool together) {
      const Variables all = assorted_parameters(device);
      for (const Variable& parameter : together ? Variables(1) : all) {
        const auto optimizer = make(together ? all : Variables{parameter});
        optimizer->step();
        optimizer->step();
      }
      return on_host(all);
    };
    const Variables together = stepped(Device::cuda(), true);
    check_all_close(together, stepped(Device::cuda(), false), exactly);
    check_all_close(together, stepped(Device::cpu(), true), {});
  }
}

TEST_CASE("steps on shared memory keep their order") {
  const auto stepped = [](Device device, bool gradient_is_shared) {
    const Variable memory = arange(3000).to(DType::float32).to(device);
    const Variable first = memory.narrow(0, 0, 2000).detach().requires_grad_();
    const Variable overlapping = memory.narrow(0, 1000, 2000);
    const Variable second =
        (gradient_is_shared ? overlapping.clone() : overlapping).detach().requires_grad_();
    first.set_grad(ones_like(first));
    second.set_grad(gradient_is_shared ? overlapping : ones_like(second) * 8);
    optim::SGD({second, first}, {.lr = 0.5, .weight_decay = 0.5}).step();
    optim::SGD({first, second}, {.lr = 0.5, .weight_decay = 0.5}).step();
    return on_host({first, second});
  };
  for (const bool gradient_is_shared : {false, true})
    check_all_close(stepped(Device::cuda(), gradient_is_shared),
                    stepped(Device::cpu(), gradient_is_shared), exactly);
}

TEST_CASE("clipping against the CPU, which spares a gradient that someone else holds") {
  for (const double order : {2.0, 1.0, 3.5, HUGE_VAL}) {
    const auto clipped = [&](Device device) {
      const Variables all = assorted_parameters(device);
      all[5].set_grad(randn({3, 300}).to(device).transpose(0, 1));
      const Variable held = all[0].grad();
      Variables results{optim::clip_grad_norm(all, 0.5, {.norm_type = order}), held};
      for (const Variable& gradient : gradients_on_host(all)) results.push_back(gradient.clone());
      optim::clip_grad_value(all, 0.003);
      for (const Variable& gradient : gradients_on_host(all)) results.push_back(gradient);
      return on_host(results);
    };
    check_all_close(clipped(Device::cuda()), clipped(Device::cpu()), {});
  }
}

TEST_CASE("the norm of a long gradient counts every element, and a NaN") {
  const Variable parameter = zeros({600'001}, {.device = Device::cuda()}).requires_grad_();
  parameter.set_grad(ones_like(parameter));
  CHECK(optim::clip_grad_norm({parameter}, 1e9, {.norm_type = 1}).item() == 600'001);
  parameter.grad()[600'000] = NAN;
  CHECK(std::isnan(optim::clip_grad_norm({parameter}, 1, {.norm_type = HUGE_VAL}).item()));
}

TEST_CASE("tables that step together get the bits that each gets from its built gradient") {
  for (const MakeOptimizer& make : table_optimizers()) {
    const auto stepped = [&](DType dtype, bool together) {
      manual_seed(1);
      const TableConfigs configs = varied_tables(BagMode::mean, Device::cuda(), dtype);
      const nn::EmbeddingBagCollection tables(configs);
      const auto optimizer = make(tables.parameters());
      TableInputs inputs = TableInputs::drawn(configs, 4, 2, 150);
      inputs.ids[2] = inputs.ids[2].narrow(0, 0, 0);
      inputs.offsets[2] = zeros_like(inputs.offsets[2]);
      const Variable pooled = tables(inputs.ids, inputs.offsets, inputs.weights);
      pooled.backward(randn({35, 4}).to(dtype).to(Device::cuda()).transpose(0, 1));
      for (const Variable& table : together ? Variables() : tables.parameters())
        CHECK(table.grad().is_sparse());
      optimizer->step();
      return on_host(tables.parameters());
    };
    for (const DType dtype : {DType::float32, DType::bfloat16})
      check_all_close(stepped(dtype, true), stepped(dtype, false), exactly);
  }
}

TEST_CASE("a compiled step feeds each group its own rate, and clips") {
  const CompileStats stats = Twin::check([](Twin& twin) {
    Classifier model;
    model.to(Device::cuda());
    optim::AdamW optimizer({{model.hidden.parameters()}, {model.head.parameters(), {.lr = 0.1}}});
    const auto step = twin.step([&](const Variables& in) {
      model.zero_grad();
      const Variable loss = square(model(in[0])).mean();
      loss.backward();
      optim::clip_grad_value(model.parameters(), 0.05);
      const Variable held = model.head.weight.grad();
      const Variable norm = optim::clip_grad_norm(model.parameters(), 0.1);
      optimizer.step();
      return norm + held.sum();
    });
    for (int i = 0; i < 6; ++i) {
      optimizer.set_lr(0.01 * (i + 1), 0);
      step({randn({8, 6}).to(Device::cuda())});
    }
    twin.note(model);
  });
  CHECK(stats.replays > 0);
}

}  // namespace
}  // namespace ember::test
