#pragma once

#include <cstdint>
#include <ember.hpp>
#include <string>
#include <vector>

#include "tests/conformance/value.hpp"

namespace conformance {

/// How a tensor's elements lie in its buffer.
enum class Layout : std::uint8_t {
  contiguous,
  padded,     ///< offset, with gaps between the rows
  scattered,  ///< offset, with the axes reversed and a gap after every element
};

/// One way to run a case.
struct Environment {
  ember::Device device = ember::Device::cpu();
  ember::SimdTarget target = ember::SimdTarget::scalar;
  Layout layout = Layout::contiguous;
  bool narrowed = false;     ///< float64 becomes float32
  bool through_out = false;  ///< without gradients, into a strided view

  /// The dtype that a tensor of the case has here.
  [[nodiscard]] ember::DType dtype_of(const Value& tensor) const;
};

/// Every environment on a device that applies to a case.
[[nodiscard]] std::vector<Environment> environments(ember::Device device, bool may_narrow,
                                                    bool takes_out);

[[nodiscard]] std::string to_string(const Environment& environment);

}  // namespace conformance
