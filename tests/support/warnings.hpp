#pragma once

#include <string>
#include <utility>
#include <vector>

#include "framework/core/warning.hpp"

namespace ember::test {

/// Collects the warnings until the end of the scope.
class Warnings {
 public:
  Warnings()
      : before_(set_warning_handler([this](const std::string& text) { heard_.push_back(text); })) {}
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { set_warning_handler(std::move(before_)); }

  [[nodiscard]] std::size_t count() const { return heard_.size(); }
  /// Whether there was exactly one, with these words.
  [[nodiscard]] bool only(const std::string& words) const {
    return count() == 1 && heard_[0].find(words) != std::string::npos;
  }

 private:
  std::vector<std::string> heard_;
  WarningHandler before_;
};

}  // namespace ember::test
