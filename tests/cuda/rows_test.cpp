// The sparse path, at sizes that span several blocks.

#include <limits>

#include "framework/backend/common/tensor_ops.hpp"
#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// Half of them are 7.
Variable skewed_ids(std::int64_t rows, std::int64_t count) {
  return where(randint(0, 2, {count}) == 0, 7, randint(0, rows, {count}));
}

}  // namespace

TEST_CASE("bags of any length agree with the CPU, with one id as half the batch") {
  manual_seed(1);
  // The lengths straddle those at which each level of the tree comes in.
  const Variable offsets = cumsum(ints({0, 0, 1, 31, 64, 65, 0, 95, 1024, 2100, 3, 70'000}), 0);
  const Variable ids = skewed_ids(300, 73'383);
  for (const std::int64_t width : {1, 6}) {
    for (const BagMode mode : {BagMode::sum, BagMode::mean, BagMode::max}) {
      CAPTURE(width);
      CAPTURE(mode);
      const DType dtype = width == 1 ? DType::float32 : DType::float64;
      const auto bags = [&](const Variables& x) {
        return Variables{embedding_bag(
            x[0], x[1], x[2],
            {.mode = mode, .sparse = true, .per_sample_weights = x[3], .padding_idx = 3})};
      };
      check_against_cpu(
          bags,
          {ids, whole_numbers({300, width}, dtype), offsets, whole_numbers(ids.shape(), dtype)},
          mode == BagMode::mean ? CloseOptions{} : exactly);
    }
  }
}

TEST_CASE("wide bags of every dtype agree with the CPU") {
  manual_seed(2);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    for (const BagMode mode : {BagMode::sum, BagMode::max}) {
      const auto bags = [&](const Variables& x) {
        return Variables{embedding_bag(x[0], x[1], {}, {.mode = mode, .per_sample_weights = x[2]})};
      };
      check_against_cpu(bags, {skewed_ids(90, 600).reshape({6, 100}),
                               whole_numbers({90, 67}, dtype), whole_numbers({6, 100}, dtype)});
    }
  }
}

TEST_CASE("the first NaN of a long bag wins") {
  const Variable table = zeros({3000, 1});
  for (const int row : {1500, 2500}) table[row] = std::numeric_limits<float>::quiet_NaN();
  const auto bag = [](const Variables& x) {
    return Variables{embedding_bag(x[0], x[1], {}, {.mode = BagMode::max})};
  };
  const Variable gradient = outcome_on(Device::cuda(), bag, {arange(3000).unsqueeze(0), table})[1];
  CHECK(numbers(nonzero(gradient)) == Numbers{1500, 0});
}

TEST_CASE("a long float32 bag keeps its accuracy") {
  const Variable table = full({1, 1}, 0.1, {.device = Device::cuda()});
  const Variable ids = zeros({1, 300'000}, {.dtype = DType::int64, .device = Device::cuda()});
  CHECK(numbers(embedding_bag(ids, table))[0] == doctest::Approx(0.1).epsilon(1e-5).scale(0));
}

TEST_CASE("group agrees with the CPU for keys of any width") {
  manual_seed(3);
  constexpr std::int64_t vast = std::int64_t{1} << 62;
  for (const Shape& extents : {Shape{1}, Shape{1000}, Shape{vast}, Shape{3, vast, 70'000}}) {
    Variables rows;
    for (const std::int64_t extent : extents)
      rows.push_back(index_select(randint(0, extent, {40}), 0, randint(0, 40, {5000})));
    for (const std::int64_t skip : {detail::skip_nothing, std::int64_t{0}}) {
      const auto group = [&](const Variables& x) {
        const detail::Tensor& keys = detail::value_of(x[0]).tensor;
        const detail::Groups groups = backend_for(keys).group(keys, extents, skip);
        return Variables{Variable(groups.keys), Variable(groups.offsets), Variable(groups.order)};
      };
      check_against_cpu(group, {stack(rows)});
    }
  }
}

TEST_CASE("rows are looked up, renormalised and added as on the CPU") {
  manual_seed(4);
  for (const std::int64_t width : {8, 33}) {
    const Variables inputs{skewed_ids(500, 2000), whole_numbers({500, width})};
    check_against_cpu([](const Variables& x) { return Variables{embedding(x[0], x[1])}; }, inputs);
    const auto renormalised = [](const Variables& x) {
      const Variable table = x[1].detach().clone();
      return Variables{embedding(x[0], table, {.max_norm = 2}), table};
    };
    check_against_cpu(renormalised, inputs, {});
    const auto summed = [&](const Variables& x) {
      const Variable rows = sparse_coo(x[0].unsqueeze(0), embedding(x[0], x[1]), {500, width});
      return Variables{to_dense(rows + rows)};
    };
    check_against_cpu(summed, inputs);
  }
}

TEST_CASE("the first bad index is thrown, and the device goes on working") {
  const Variable table = ones({10, 2}, {.device = Device::cuda()});
  const Variable ids = zeros({3000}, {.dtype = DType::int64});
  ids[700] = 1007;
  ids[2900] = -1;
  CHECK_REFUSED(embedding(ids.to(Device::cuda()), table), "index 1007 at position 700");
  CHECK(numbers(embedding(ints({9}).to(Device::cuda()), table)) == Numbers{1, 1});
}

TEST_CASE("sparse products and their gradients agree with the CPU") {
  manual_seed(5);
  const Variable indices = stack({skewed_ids(300, 3000), randint(0, 200, {3000})});
  for (const DType dtype : {DType::float16, DType::float32, DType::float64}) {
    const auto product = [](const Variables& x) {
      return Variables{matmul(coalesce(sparse_coo(x[0], x[1], {310, 200})), x[2])};
    };
    check_against_cpu(product,
                      {indices, whole_numbers({3000}, dtype), whole_numbers({200, 9}, dtype)});
  }
}
