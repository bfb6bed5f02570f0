#include <dlpack/dlpack.h>

#include "tests/io/samples.hpp"

using namespace ember;
using namespace ember::test;

namespace {

/// Another library's tensor of shape [2, 2], which counts the calls of its deleter.
struct Foreign {
  float elements[5] = {0, 1, 2, 3, 4};
  std::int64_t shape[2] = {2, 2};
  int deletions = 0;
  DLManagedTensor managed{{elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, 4},
                          &deletions,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

}  // namespace

TEST_CASE("DLPack shares every kind of tensor, and keeps it alive") {
  const std::int64_t before = memory_stats().bytes_in_use;
  {
    StateDict shared;
    for (const auto& [name, tensor] : every_kind_of_tensor())
      shared[name] = io::from_dlpack(io::to_dlpack(tensor));
    check_identical(shared, every_kind_of_tensor());
  }
  CHECK(memory_stats().bytes_in_use == before);

  const Variable x = zeros({2, 2});
  io::from_dlpack(io::to_dlpack(x.select(1, 1))).fill_(1);
  CHECK(numbers(x) == Numbers{0, 1, 0, 1});
}

TEST_CASE("a borrowed tensor is given back once, when its last view goes") {
  Foreign foreign;
  Variable row = io::from_dlpack(&foreign.managed)[1];
  foreign.elements[4] = 9;
  CHECK(numbers(row) == Numbers{3, 9});
  CHECK(foreign.deletions == 0);
  row = Variable();
  CHECK(foreign.deletions == 1);
}

TEST_CASE("a refused DLPack tensor stays its owner's") {
  const auto check_refused = [](const auto& change, const char* cause) {
    Foreign foreign;
    change(foreign.managed.dl_tensor);
    CHECK_REFUSED(io::from_dlpack(&foreign.managed), cause);
    CHECK(foreign.deletions == 0);
  };
  std::int64_t backwards[2] = {2, -1};
  check_refused([](DLTensor& t) { t.dtype = {kDLInt, 16, 1}; }, "no dtype int16");
  check_refused([](DLTensor& t) { t.dtype.lanes = 4; }, "no dtype float32x4");
  check_refused([](DLTensor& t) { t.device.device_type = kDLMetal; }, "device type 8");
  check_refused([](DLTensor& t) { t.ndim = 13; }, "at most 12 dimensions");
  check_refused([](DLTensor& t) { t.byte_offset = 1; }, "must be aligned");
  check_refused([&](DLTensor& t) { t.strides = backwards; }, "strides of 0 or more");
  CHECK_REFUSED(io::from_dlpack(nullptr), "null");
  CHECK_REFUSED(io::to_dlpack(ones({1}, {.requires_grad = true})), "use detach()");
}

TEST_CASE("a consumer's write cannot make a gradient wrong") {
  const Variable x = ones({1}, {.requires_grad = true});
  const Variable factor = full({1}, 2.0);
  const Variable before_loan = (x * factor).sum();
  DLManagedTensor* const lent = io::to_dlpack(factor);
  const Variable during_loan = (x * factor).sum();
  *static_cast<float*>(lent->dl_tensor.data) = 5;
  lent->deleter(lent);
  CHECK_REFUSED(before_loan.backward(), "that mul saved");
  during_loan.backward();
  CHECK(numbers(x.grad()) == Numbers{2});
}
