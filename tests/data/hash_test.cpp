#include <cmath>

#include "tests/support/checks.hpp"

using namespace ember;

TEST_CASE("hashed ids are XXH3's, and a number has the id of its text") {
  // From Python's xxhash.xxh3_64_intdigest.
  CHECK(data::hash_id("", INT64_MAX) == 3244421341483603138);
  CHECK(data::hash_id("7", INT64_MAX) == 499566431179015674);
  CHECK(data::hash_id("Comedy", 1000003) == 483380);
  CHECK(data::hash_id("café", 1048576) == 865919);
  CHECK(data::hash_id(std::string(300, 'x'), INT64_MAX) == 2725157576055993685);

  const auto id = [](const auto& value) { return data::hash_id(value, INT64_MAX); };
  CHECK(id(7) == id("7"));
  CHECK(id(7.0) == id("7"));
  CHECK(id(7) != id("07"));
  CHECK(id(-0.0) == id(0));
  CHECK(id(0.1F) == id("0.1"));
  CHECK(id(1e6) == id(1'000'000));
  CHECK(id(UINT64_MAX) == id("18446744073709551615"));
  CHECK(id(-5e-324) == id("-0." + std::string(323, '0') + "5"));
  CHECK_REFUSED(id(NAN), "got NaN");
  CHECK_REFUSED(data::hash_id("a", 0), "1 or more buckets");
}
