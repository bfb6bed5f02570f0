#pragma once

// What every example shares. CLI11 is slow to compile, so only one source includes it.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "framework/core/device.hpp"
#include "framework/core/dtype.hpp"
#include "framework/core/function_ref.hpp"

namespace example {

template <class T>
concept Number = std::same_as<T, int> || std::same_as<T, std::int64_t> || std::same_as<T, double>;

/// Binds command-line options to variables. A variable's present value is its default.
class CommandLine {
 public:
  explicit CommandLine(const std::string& description);
  ~CommandLine();

  template <Number T>
  void option(const std::string& name, T& value, const std::string& help);
  void option(const std::string& name, std::string& value, const std::string& help);
  /// An option that refuses zero and negative numbers.
  template <Number T>
  void positive(const std::string& name, T& value, const std::string& help);
  /// An option without a value, which sets `value` to true.
  void flag(const std::string& name, bool& value, const std::string& help);
  /// The words that are no options.
  void arguments(const std::string& name, std::vector<std::string>& values,
                 const std::string& help);
  /// `--dtype`, which takes a float type.
  void dtype(ember::DType& value);
  /// `--device`, which refuses a device that this machine does not have.
  void device(ember::Device& value);

  /// Sets the variables. Exits with status 0 after `--help`, and with 2 after a mistake.
  void parse(int argc, const char* const* argv);
  /// Throws if the command line has one of these options, with `reason` after its name.
  void refuse(std::initializer_list<const char*> names, const std::string& reason) const;

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

/// Calls `body` and returns the program's exit status: 0, or 1 after printing what it threw.
[[nodiscard]] int run(ember::FunctionRef<void()> body);

}  // namespace example
