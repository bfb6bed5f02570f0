#pragma once

#include <cstdint>
#include <ember.hpp>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "tests/conformance/arguments.hpp"

namespace conformance {

/// What an operation returns: one tensor or several.
struct Results {
  Results(const ember::Variable& result) : tensors{result} {}
  Results(ember::Variables results) : tensors(std::move(results)) {}

  ember::Variables tensors;
};

/// How to call an operation through the public API.
struct Operation {
  std::string name;
  std::function<Results(Arguments&)> call;
  /// Whether `call` passes `Arguments::out` on. Its Family sets this.
  bool takes_out = false;
};

/// Makes operations known to the runner. Each source in families/ defines one.
struct Family {
  enum Writing : std::uint8_t { without_out, with_out };
  Family(Writing writing, std::initializer_list<Operation> operations);
};

/// The ways to call the operation of a name. A case must pass in each.
[[nodiscard]] std::vector<Operation> operations_named(const std::string& name);

}  // namespace conformance

/// An Operation that evaluates an expression of the Arguments `a`.
#define OPERATION(name, ...) \
  {name, [](::conformance::Arguments& a) -> ::conformance::Results { return __VA_ARGS__; }}
