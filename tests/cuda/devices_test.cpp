#include "tests/support/checks.hpp"

using namespace ember;

TEST_CASE("devices are named and counted") {
  CHECK(to_string(parse_device("cuda")) == "cuda:0");
  CHECK(Device::cuda_available());
  CHECK(parse_device("cuda:0") == Device::cuda());
  CHECK_REFUSED(Device::cuda(cuda_device_count()), "expected an index from 0 to");
  CHECK_REFUSED(Device::cuda(-1), "expected an index from 0 to");
  for (const char* name : {"", "gpu", "cuda:", "cuda:0x", "cuda:99999999999"})
    CHECK_REFUSED(parse_device(name), "expected cpu, cuda or cuda:INDEX");
}
