#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "framework/core/scalar.hpp"

namespace conformance {

/// Why a case fails. It is no `ember::Error`, so that it never passes for an expected refusal.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A case, or a part of one: JSON, without the cost of compiling its parser in every source.
/// Each accessor throws a Failure if the value is of another kind.
struct Value {
  enum class Kind : std::uint8_t { number, text, list, object };

  Kind kind = Kind::number;
  std::string key;  ///< its name in the object that holds it, or its position in the list
  ember::Scalar scalar;
  std::string string;
  std::vector<Value> items;

  /// Null if there is no such item.
  [[nodiscard]] const Value* find(std::string_view name) const;
  [[nodiscard]] const Value& operator[](std::string_view name) const;

  [[nodiscard]] ember::Scalar number() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] const std::string& text() const;
  /// A list of integers, or one integer.
  [[nodiscard]] std::vector<std::int64_t> integers() const;
};

/// Reads JSON Lines, gzipped or plain. "nan", "inf" and "-inf" become numbers.
[[nodiscard]] std::vector<Value> read_cases(const std::string& path);

}  // namespace conformance
