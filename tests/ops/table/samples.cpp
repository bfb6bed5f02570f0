#include "tests/ops/table/samples.hpp"

#include <algorithm>

#include "tests/ops/table/run.hpp"

namespace ember::table {
namespace {

Variables draw_sized(const Row& row, const Sizes& sizes) {
  manual_seed(0);
  Variables inputs;
  for (const Input& input : row.inputs) {
    const Variable drawn = input.draw(sizes.shape(input.pattern), sizes);
    inputs.push_back(drawn.to(this_run().device).requires_grad_(input.varies));
  }
  return inputs;
}

}  // namespace

Extents small_extents(const Row& row) {
  Extents extents;
  const Sizes collect{[&](char letter) {
    return extents.try_emplace(letter, 2 + (extents.size() + 1) % 3).first->second;
  }};
  for (const Input& input : row.inputs) (void)collect.shape(input.pattern);
  return extents;
}

Variables draw(const Row& row, const Extents& extents, bool scalars) {
  return draw_sized(row, {[&](char letter) { return extents.at(letter); }, scalars});
}

Variables draw_equal(const Row& row, std::int64_t extent) {
  return draw_sized(row, Sizes{[=](char) { return extent; }});
}

std::int64_t most_elements(const Variables& variables) {
  std::int64_t most = 0;
  for (const Variable& x : variables) most = std::max(most, x.numel());
  return most;
}

Variables draw_large(const Row& row, std::int64_t elements) {
  for (Extents extents = small_extents(row);;) {
    Variables inputs = draw(row, extents);
    if (extents.empty() || most_elements(inputs) >= elements ||
        most_elements(row.operation.call({inputs})) >= elements)
      return inputs;
    for (auto& [letter, extent] : extents) extent += extent / std::ssize(extents) + 1;
  }
}

Variables converted(Variables inputs, DType dtype) {
  for (Variable& x : inputs) {
    if (is_floating(x.dtype())) x = x.detach().to(dtype).requires_grad_(x.requires_grad());
  }
  return inputs;
}

}  // namespace ember::table
