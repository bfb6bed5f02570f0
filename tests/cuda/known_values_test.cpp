// What is known of ids may spare a check, but must never let a bad one through.

#include <functional>

#include "tests/support/checks.hpp"

namespace ember::test {
namespace {

Variable known_ids() { return ints({0, 3, 1, 2}).to(Device::cuda()); }

void check_lookup_is_refused(const Variable& ids) {
  CHECK_REFUSED(embedding(ids, ones({4, 2}, {.device = Device::cuda()})), "is outside a table");
}

TEST_CASE("every way to write to ids forgets their range") {
  const Device gpu = Device::cuda();
  const Variable large = full({4}, 100, {DType::int64, gpu});
  const Variable first = zeros({1}, {DType::int64, gpu});
  const std::function<void(Variable&)> writes[] = {
      [](Variable& ids) { ids = std::move(ids) + 100; },
      [](Variable& ids) { ids += 100; },
      [](Variable& ids) { ids[2] = 100; },
      [](Variable& ids) { ids.slice(0, 1, 3).fill_(-1); },
      [](Variable& ids) { ids.slice(0, 0, 1).copy_(ints({7})); },
      [](Variable& ids) { ids.copy_(from_values<float>({0, 0, 9, 0})); },
      [&](Variable& ids) { ids.copy_(large); },
      [&](Variable& ids) { ids.copy_(large.to(DType::float32)); },
      [&](Variable& ids) { ids[first] = 100; },
      [&](Variable& ids) { ids[ids > 2] = 100; },
      [&](Variable& ids) { add(ids, large, {.out = ids}); },
      [&](Variable& ids) { sum(large.reshape({4, 1}), 1, {.out = ids}); },
  };
  for (const auto& write : writes) {
    INFO("write ", &write - writes);
    Variable ids = known_ids();
    write(ids);
    check_lookup_is_refused(ids);
  }
}

TEST_CASE("a range that is learnt holds the bad id too") {
  const Device gpu = Device::cuda();
  check_lookup_is_refused(ints({0, 4}).to(gpu));
  check_lookup_is_refused(from_values<std::int32_t>({0, -1}).to(gpu));
  check_lookup_is_refused(ints({-1, -1}).to(gpu));
  check_lookup_is_refused(ints({1, (1LL << 32) - 1}).to(gpu).to(DType::int32));
  check_lookup_is_refused(arange(0, 5, 1, {.device = gpu}));
  check_lookup_is_refused(arange(3, -2, -1, {.device = gpu}));
  check_lookup_is_refused(randint(4, 5, {3}, {.device = gpu}));
  check_lookup_is_refused(argmax(arange(5, {.device = gpu}).reshape({1, 5}), 1));
  check_lookup_is_refused(argsort(arange(5, {.device = gpu})));
  check_lookup_is_refused(full({2}, 4, {DType::int64, gpu}));
  check_lookup_is_refused(arange(2, 6, 1, {.device = gpu})[known_ids()]);
}

TEST_CASE("only the label that is ignored may be negative") {
  const Device gpu = Device::cuda();
  const Variable logits = zeros({3, 2}, {.device = gpu});
  const auto loss = [&](std::initializer_list<std::int64_t> labels) {
    return cross_entropy(logits, ints(labels).to(gpu));
  };
  CHECK(loss({-100, 1, 0}).item<double>() == doctest::Approx(std::log(2)));
  CHECK_REFUSED(loss({-100, -1, 0}), "target -1 at position 1");
  CHECK_REFUSED(loss({-101, -100, 0}), "target -101 at position 0");
  CHECK_REFUSED(loss({-100, 1, 2}), "target 2 at position 2");
}

TEST_CASE("the order and the ends of offsets are those of the view") {
  const Device gpu = Device::cuda();
  const Variable table = ones({4, 2}, {.device = gpu});
  const Variable sorted = ints({0, 1, 3, 4}).to(gpu);
  const auto bags = [&](const Variable& offsets, bool closed) {
    return embedding_bag(known_ids(), table, offsets, {.include_last_offset = closed});
  };
  CHECK(bags(sorted, true).size(0) == 3);
  for (const bool copies : {false, true}) {
    const auto part = [&](std::int64_t start, std::int64_t end) {
      return copies ? sorted.slice(0, start, end).clone() : sorted.slice(0, start, end);
    };
    CHECK_REFUSED(bags(part(1, 4), false), "must start at 0");
    CHECK_REFUSED(bags(part(0, 3), true), "must end at 4");
  }
  CHECK_REFUSED(bags(sorted.reshape({2, 2}).transpose(0, 1).reshape({4}), true), "must ascend");
  CHECK_REFUSED(bags(sorted.slice(0, 0, 2).expand({2, 2}).reshape({4}), false), "must ascend");
  CHECK_REFUSED(bags(ints({0, 3, 1}).to(gpu), false), "must ascend");
}

TEST_CASE("nothing is known of ids that are lent or borrowed") {
  const Variable ids = known_ids();
  const Variable alias = io::from_dlpack(io::to_dlpack(ids));
  ids.copy_(ints({0, 1, 2, 3}));
  alias.fill_(100);
  check_lookup_is_refused(ids);
  alias.fill_(1);
  ids.fill_(100);
  check_lookup_is_refused(alias);
}

}  // namespace
}  // namespace ember::test
