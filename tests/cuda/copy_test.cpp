// Copies, transfers, memory and random numbers.

#include <cmath>
#include <thread>

#include "tests/cuda/against_cpu.hpp"

using namespace ember;
using namespace ember::test;

namespace {

constexpr DType all_dtypes[] = {DType::boolean, DType::uint8,    DType::int32,   DType::int64,
                                DType::float16, DType::bfloat16, DType::float32, DType::float64};

void check_same(const Variable& actual, const Variable& expected) {
  CHECK(check_close(actual.to(Device::cpu()), expected, exactly));
}

}  // namespace

TEST_CASE("every conversion rounds as on the CPU") {
  // Rounded twice, the fifth of each would come out one step too low.
  const Variable reals =
      cat({from_values<double>({NAN, INFINITY, -0.0, 1e300, 1 + 0x1p-11 + 0x1p-40,
                                1 + 0x1p-8 + 0x1p-40, 6e-8, 65520}),
           randn({40}, {.dtype = DType::float64}) * 300});
  const Variable integers = ints({INT64_MIN, INT64_MAX, 2049, -257, (257LL << 52) + 1, 256, 0});
  for (const Variable& numbers : {reals, integers}) {
    for (const DType from : all_dtypes) {
      for (const DType to : all_dtypes) {
        INFO(from, " to ", to);
        const Variable x = numbers.to(from);
        check_same(x.to(Device::cuda()).to(to), x.to(to));
        check_same(x.to(Device::cuda()).slice(0, 1, {}, 2).to(to), x.slice(0, 1, {}, 2).to(to));
      }
    }
  }
  for (const DType dtype : all_dtypes) {
    const double number = 1 + 0x1p-11 + 0x1p-40;
    check_same(full({19}, number, {.dtype = dtype, .device = Device::cuda()}),
               full({19}, number, {.dtype = dtype}));
  }
}

TEST_CASE("transpositions of every element size") {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    const Variable x = randint(0, 256, {2, 70, 3, 33}).to(dtype);
    for (const Dims& order : {Dims{0, 3, 2, 1}, Dims{3, 2, 0, 1}, Dims{2, 1, 3, 0}})
      check_same(x.to(Device::cuda()).permute(order).contiguous(), x.permute(order));
  }
}

TEST_CASE("transfers that go round the staging ring") {
  const Variable x = arange(2'500'001);
  check_same(x.to(Device::cuda()), x);
}

TEST_CASE("copies between any two devices broadcast, convert and follow strides") {
  const Device devices[] = {Device::cpu(), Device::cuda(), Device::cuda(cuda_device_count() - 1)};
  const Variable column = whole_numbers({5, 2}).slice(1, 1);
  for (const Device from : devices) {
    for (const Device to : devices) {
      const Variable target = zeros({3, 5}, {.dtype = DType::int32, .device = to});
      target.t().slice(1, 1).copy_(column.to(from));
      check_same(target.t(), cat({zeros({5, 1}), column, column}, 1).to(DType::int32));
    }
  }
}

TEST_CASE("each GPU computes by itself, and gradients flow back between them") {
  const Device last = Device::cuda(cuda_device_count() - 1);
  const Variable x = full({3}, 2.0, {.device = Device::cuda(), .requires_grad = true});
  square(x.to(last)).to(Device::cpu()).sum().backward();
  CHECK(x.grad().device() == Device::cuda());
  CHECK(numbers(x.grad()) == Numbers{4, 4, 4});
  if (last == x.device()) return;
  CHECK_REFUSED(x + x.to(last), "cuda:0");
  CHECK_REFUSED(x + x.to(last), to_string(last).c_str());
}

TEST_CASE("a steady loop asks the device for no memory, and running out is survived") {
  const Device gpu = Device::cuda();
  const Variable x = ones({1000}, {.device = gpu});
  const auto total = [&] { return (x * x).sum().item<double>(); };
  CHECK(total() == 1000);
  const std::int64_t before = memory_stats(gpu).system_allocations;
  CHECK(total() == 1000);
  CHECK(memory_stats(gpu).system_allocations == before);
  CHECK_REFUSED(empty({std::int64_t{1} << 42}, {.device = gpu}), "out of memory");
  CHECK(memory_stats(gpu).bytes_cached == 0);
  CHECK(total() == 1000);
}

TEST_CASE("threads share a GPU") {
  const Device gpu = Device::cuda();
  Numbers totals(3);
  {
    std::vector<std::jthread> threads;
    for (int k = 0; k < 3; ++k) {
      threads.emplace_back([&, k] {
        for (int i = 0; i < 20; ++i) totals[k] += full({500}, k).to(gpu).sum().item<double>();
      });
    }
  }
  CHECK(totals == Numbers{0, 10'000, 20'000});
}

TEST_CASE("one seed draws the same numbers on every device") {
  const auto draw = [](DType dtype, Device device) {
    Generator generator(7);
    const RandomOptions options{.generator = &generator, .dtype = dtype, .device = device};
    return Variables{rand({1001}, options), randint(-9, 9, {1001}, options),
                     randn({1001}, options)};
  };
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    const Variables ours = draw(dtype, Device::cuda());
    const Variables expected = draw(dtype, Device::cpu());
    check_same(ours[0], expected[0]);
    check_same(ours[1], expected[1]);
    CHECK(check_close(ours[2].to(Device::cpu()), expected[2]));  // by the device's log and cosine
  }
  check_same(arange(-3, 900, 7, {.device = Device::cuda()}), arange(-3, 900, 7));
  check_same(arange(1, -2, -0.3, {.device = Device::cuda()}), arange(1, -2, -0.3));
}
