#pragma once

#include <cstdint>
#include <ember.hpp>
#include <string>
#include <vector>

#include "tests/conformance/environment.hpp"
#include "tests/conformance/value.hpp"

namespace conformance {

/// A dense tensor of a case, as a view into a buffer whose gaps would spoil any result.
class Placed {
 public:
  Placed(const Value& tensor, const Environment& environment);

  /// Room for a result like `tensor`. It is always strided, and holds what the gaps hold.
  [[nodiscard]] static Placed room_for(const Value& tensor, Environment environment);

  [[nodiscard]] const ember::Variable& view() const { return view_; }

  /// Fails if anything in the buffer has changed.
  void expect_unchanged(const std::string& what) const;
  /// Fails unless the view now equals `expected`, and the gaps are as they were.
  void expect_updated(const std::string& what, const Value& expected) const;

 private:
  Placed(const Value& tensor, const Environment& environment, bool filled);
  void expect_contents(const std::string& what, bool gaps_only) const;

  Environment environment_;
  std::vector<ember::Scalar> contents_;
  std::vector<bool> is_gap_;
  ember::Variable buffer_;
  ember::Variable view_;
};

/// Fails unless `got` has the kind, dtype, shape and values of `expected`.
void expect_equal(const std::string& what, const ember::Variable& got, const Value& expected,
                  const Environment& environment);

}  // namespace conformance
