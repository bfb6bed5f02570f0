// Element types, scalars, random numbers and printing.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <thread>
#include <vector>

#include "framework/core/error.hpp"
#include "framework/core/random/philox.hpp"
#include "framework/core/scalar.hpp"
#include "framework/core/tensor/print.hpp"

using namespace ember;
using namespace ember::detail;

namespace {

/// A positive code's value by IEEE's definition. Infinity's comes out as the next power of two.
double value_of(int code, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = code >> fraction_bits;
  const int fraction =
      (code & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
}

template <class Half>
float decoded(int code) {
  return std::bit_cast<Half>(static_cast<std::uint16_t>(code));
}

/// Whether the code's value, and everything up to halfway to the next, rounds as it should.
template <class Half, class Wide>
bool rounds_to_nearest_even(int code, int fraction_bits) {
  const auto gives = [](Wide value, int expected) {
    return Half(value).bits == expected && Half(-value).bits == (expected | 0x8000);
  };
  const double low = value_of(code, fraction_bits);
  const auto middle = static_cast<Wide>((low + value_of(code + 1, fraction_bits)) / 2);
  return gives(static_cast<Wide>(low), code) && gives(std::nextafter(middle, Wide{0}), code) &&
         gives(middle, code + code % 2) && gives(std::nextafter(middle, Wide{INFINITY}), code + 1);
}

template <class T>
std::string printed(const std::vector<T>& values, const Shape& shape, int indent = 0) {
  const Tensor tensor = Tensor::empty(shape, dtype_of<T>);
  std::ranges::copy(values, tensor.data<T>());
  return format_elements(tensor, indent);
}

}  // namespace

TEST_CASE_TEMPLATE("every 16-bit float decodes and rounds exactly", Half, Float16, BFloat16) {
  const int fraction_bits = std::same_as<Half, Float16> ? 10 : 7;
  const int infinity = 0x8000 - (1 << fraction_bits);
  for (int code = 0; code < infinity; ++code) {
    CAPTURE(code);
    REQUIRE(decoded<Half>(code) == value_of(code, fraction_bits));
    REQUIRE(decoded<Half>(code | 0x8000) == -value_of(code, fraction_bits));
    REQUIRE(rounds_to_nearest_even<Half, float>(code, fraction_bits));
    REQUIRE(rounds_to_nearest_even<Half, double>(code, fraction_bits));
  }
  for (int code = infinity + 1; code < 0x8000; ++code) REQUIRE(std::isnan(decoded<Half>(code)));
  CHECK(decoded<Half>(infinity) == INFINITY);
  CHECK(std::signbit(decoded<Half>(0x8000)));
  CHECK(Half(INFINITY).bits == infinity);
  CHECK(Half(1e300).bits == infinity);
  CHECK(Half(-1e-300).bits == 0x8000);
  for (const std::uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    CHECK(std::isnan(float{Half(std::bit_cast<float>(nan))}));
  }
}

TEST_CASE("an integer too long for a double is still rounded once") {
  const std::int64_t tie = (std::int64_t{1} << 60) + (std::int64_t{1} << 52);
  CHECK(BFloat16(tie) == 0x1p60F);
  CHECK(BFloat16(tie + 1) == 0x1.02p60F);
  CHECK(BFloat16(-tie - 1) == -0x1.02p60F);
  CHECK(BFloat16(tie + (std::int64_t{1} << 53) - 1) == 0x1.02p60F);
  CHECK(BFloat16(INT64_MIN) == -0x1p63F);
}

TEST_CASE("dtypes promote, cast and convert") {
  CHECK(promote_types(DType::boolean, DType::uint8) == DType::uint8);
  CHECK(promote_types(DType::int64, DType::float16) == DType::float16);
  CHECK(promote_types(DType::bfloat16, DType::float16) == DType::float32);
  CHECK(can_cast(DType::int64, DType::uint8));
  CHECK_FALSE(can_cast(DType::float16, DType::int64));
  CHECK_FALSE(can_cast(DType::uint8, DType::boolean));
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    CHECK(dispatch(dtype, []<class T>() { return dtype_of<T>; }) == dtype);
    CHECK(dispatch(dtype, []<class T>() { return sizeof(T); }) == size_of(dtype));
  }
  CHECK_THROWS_WITH_AS(dispatch_floating("cube", DType::int32, []<class T>() {}),
                       "cube: expected a float dtype, but got int32", Error);

  CHECK(convert<std::int32_t>(-2.9) == -2);
  CHECK(convert<std::uint8_t>(-1.0F) == 255);
  CHECK(convert<std::int64_t>(NAN) == INT64_MIN);
  CHECK(convert<std::int64_t>(0x1p63) == INT64_MIN);
  CHECK(convert<bool>(0.25));
  CHECK(convert<bool>(NAN));
}

TEST_CASE("a scalar keeps its value and knows where it fits") {
  CHECK(Scalar(INT64_MAX).to<std::int64_t>() == INT64_MAX);
  CHECK(Scalar(255).fits(DType::uint8));
  CHECK_FALSE(Scalar(256).fits(DType::uint8));
  CHECK_FALSE(Scalar(-1).fits(DType::uint8));
  CHECK_FALSE(Scalar(0x1p31).fits(DType::int32));
  CHECK(Scalar(-0x1p63).fits(DType::int64));
  CHECK_FALSE(Scalar(0x1p63).fits(DType::int64));
  CHECK_FALSE(Scalar(NAN).fits(DType::int64));
  CHECK(to_string(Scalar(true)) + to_string(Scalar(-7)) + to_string(Scalar(0.5)) == "true-70.5");
}

TEST_CASE("Philox gives the known answers of Random123") {
  using Words = std::array<std::uint32_t, 4>;
  CHECK(philox({0, 0}, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(philox({UINT64_MAX, UINT64_MAX}, UINT64_MAX) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(philox({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("draws are recorded and replayed, also within another recording") {
  using Log = std::vector<RandomState>;
  Generator generator(7);
  Log inner;
  Log outer;
  {
    const ReplayDraws recording(inner);
    CHECK(generator.next() == RandomState{7, 0});
  }
  CHECK(generator.next() == RandomState{7, 1});
  {
    const ReplayDraws recording(outer);
    const ReplayDraws replaying(inner);
    CHECK(generator.next() == RandomState{7, 0});
    CHECK(generator.next() == RandomState{7, 2});
  }
  CHECK(inner == Log{{7, 0}, {7, 2}});
  CHECK(outer == Log{{7, 2}});

  Log again;
  const ReplayDraws replaying(outer);
  const ReplayDraws recording(again);
  CHECK(generator.next() == RandomState{7, 2});
  CHECK(again == outer);
  CHECK(generator.state() == RandomState{7, 3});
  generator.manual_seed(9);
  CHECK(generator.next() == RandomState{9, 0});
}

TEST_CASE("threads never get the same draw" * doctest::test_suite("threads")) {
  Generator generator;
  std::vector<std::uint64_t> draws(4000);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int first = 0; first < 4; ++first) {
      threads.emplace_back([&, first] {
        for (int i = first; i < 4000; i += 4) draws[i] = generator.next().draws;
      });
    }
  }
  CHECK(std::set(draws.begin(), draws.end()).size() == 4000);
}

TEST_CASE("tensors print in aligned columns") {
  CHECK(printed<float>({2.5}, {}) == "2.5000");
  CHECK(printed<float>({}, {2, 0}) == "[]");
  CHECK(printed<bool>({true, false}, {2}) == "[ true, false]");
  CHECK(printed<float>({1, -20, NAN, INFINITY}, {2, 2}, 2) ==
        "[[  1.0, -20.0],\n   [  nan,   inf]]");
  CHECK(printed<double>({1e-6, 1}, {2}) == "[1.0000e-06, 1.0000e+00]");
  CHECK(printed<std::int64_t>({INT64_MAX}, {1}) == "[9223372036854775807]");
  CHECK(printed<int>({1, 2}, {2, 1, 1}) == "[[[1]],\n\n [[2]]]");

  std::vector<int> many(1001, 0);
  many.back() = 9;
  CHECK(printed(many, {1001}) == "[0, 0, 0, ..., 0, 0, 9]");
  CHECK(printed(std::vector(40, 7), {40}).find('\n') == 99);
}
