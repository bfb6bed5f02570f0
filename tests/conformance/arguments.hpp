#pragma once

#include <cstdint>
#include <ember.hpp>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/conformance/tensors.hpp"

namespace conformance {

/// A case's arguments, built for one environment. A name may be a path, such as "options.lr".
/// It notes which ones the operation reads, since the others are unknown to it.
class Arguments {
 public:
  Arguments(const Value& test, const Environment& environment);

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] bool is_tensor(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] bool is_text(const std::string& name) const {
    return has(name) && values_.at(name)->kind == Value::Kind::text;
  }

  /// A dense or sparse tensor.
  [[nodiscard]] ember::Variable operator[](const std::string& name) {
    return get<ember::Variable>(name);
  }
  /// A tensor, or an undefined Variable if it is absent.
  [[nodiscard]] ember::Variable optional(const std::string& name) {
    return get(name, ember::Variable());
  }
  /// A tensor or a number.
  [[nodiscard]] ember::Operand operand(const std::string& name);
  [[nodiscard]] std::int64_t integer(const std::string& name) { return get<std::int64_t>(name); }

  /// A Variable, Variables, Scalar, number, string or list of numbers.
  template <class T>
  [[nodiscard]] T get(const std::string& name) {
    if constexpr (std::is_same_v<T, ember::Variable>) {
      return tensor(name);
    } else if constexpr (std::is_same_v<T, ember::Variables>) {
      return tensors(name);
    } else if constexpr (std::is_same_v<T, ember::Scalar>) {
      return read(name).number();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return read(name).text();
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      T list;
      for (const Value& item : read(name).items) list.push_back(item.number().to<double>());
      return list;
    } else if constexpr (std::is_floating_point_v<T>) {
      return read(name).number().to<T>();
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(read(name).integer());
    } else {
      return T(read(name).integers());
    }
  }

  template <class T>
  [[nodiscard]] T get(const std::string& name, const T& fallback) {
    return has(name) ? get<T>(name) : fallback;
  }

  template <class T>
  [[nodiscard]] std::optional<T> maybe(const std::string& name) {
    return has(name) ? std::optional<T>(get<T>(name)) : std::nullopt;
  }

  /// The mode that a string names; the first is the default.
  template <class Mode>
  [[nodiscard]] Mode choice(const std::string& name,
                            std::initializer_list<std::pair<const char*, Mode>> modes) {
    const auto chosen = get<std::string>(name, modes.begin()->first);
    for (const auto& [spelling, mode] : modes) {
      if (chosen == spelling) return mode;
    }
    throw Failure("unknown " + name + " " + chosen);
  }

  /// Where the result must go; undefined in the environments without `out`.
  [[nodiscard]] ember::Variable out() const { return out_ ? out_->view() : ember::Variable(); }

  // For the runner.

  /// The dense tensor at a path, which for a sparse argument goes on to ".values".
  [[nodiscard]] const ember::Variable& leaf(const std::string& path) const;
  /// Fails if an argument was never read.
  void expect_all_read() const;
  /// Fails unless `out` and the arguments in `after` are as the case says, and all else unchanged.
  void expect_final_state() const;

 private:
  void add(const std::string& path, const Value& value);
  void add_dense(const std::string& path, const Value& value);
  const Value& read(const std::string& name);
  const ember::Variable& tensor(const std::string& name);
  ember::Variables tensors(const std::string& name);

  const Value& test_;
  Environment environment_;
  std::map<std::string, const Value*> values_;
  std::map<std::string, ember::Variable> tensors_;
  std::map<std::string, Placed> placed_;
  std::optional<Placed> out_;
  std::set<std::string> unread_;
};

}  // namespace conformance
