// Each of Ember's waits is taken away in turn. Only deferred streams show that it is missing.

#include "tests/support/checks.hpp"
#include "tests/support/streams.hpp"

using namespace ember;
using namespace ember::test;
using emulator::StreamMode;

namespace {

/// `is_right` gets a new number each time, so that no memory holds the answer from before.
void check_needed(emulator::IgnoredWaits waits, bool (*is_right)(double)) {
  static double number = 1000;
  const auto run = [&](StreamMode mode, emulator::IgnoredWaits ignored) {
    const StreamScope scope(mode, ignored);
    return is_right(number += 1000);
  };
  CHECK(run(StreamMode::deferred, {}));
  CHECK(run(StreamMode::immediate, waits));
  CHECK(!run(StreamMode::deferred, waits));
}

Variable computed(double value) { return full({8}, value / 2, {.device = Device::cuda()}) * 2; }

}  // namespace

TEST_CASE("a copy between GPUs waits for the kernel that writes its source") {
  check_needed({.across_devices = true}, [](double value) {
    return numbers(computed(value).to(Device::cuda(1))) == Numbers(8, value);
  });
}

TEST_CASE("a kernel waits for the copy to another GPU whose source it overwrites") {
  check_needed({.across_devices = true}, [](double value) {
    Variable source = computed(value);
    synchronize(source.device());
    const Variable copy = source.to(Device::cuda(1));
    source += 1;
    synchronize(source.device());
    return numbers(copy) == Numbers(8, value);
  });
}

TEST_CASE("a large upload takes the copy stream, which kernels wait for") {
  check_needed({.between_streams = true}, [](double value) {
    return full({1 << 16}, value).to(Device::cuda())[0].item<double>() == value;
  });
}

TEST_CASE("the host waits for a download before it reads") {
  check_needed({.for_streams = true, .for_events = true},
               [](double value) { return numbers(computed(value)) == Numbers(8, value); });
}

TEST_CASE("pinned memory is not filled again until its upload has ended") {
  check_needed({.for_events = true}, [](double value) {
    const Variable host = zeros({1 << 19});
    Variables firsts;
    Numbers expected;
    for (int mebibytes = 0; mebibytes < 136; mebibytes += 2) {  // more than is pinned for them
      host[0] = expected.emplace_back(value + mebibytes);
      firsts.push_back(host.to(Device::cuda())[0].clone());
    }
    const Variable arrived = stack(firsts);
    emulator::ignore_waits({});
    return numbers(arrived) == expected;
  });
}
