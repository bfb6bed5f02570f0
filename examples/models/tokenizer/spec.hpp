#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace example::tokenization {

/// A value somewhere in one of a tokenizer's JSON files. Its errors name the file and the key.
class Spec {
 public:
  /// The object that a file's text holds.
  [[nodiscard]] static Spec parse(std::string_view text, const std::string& path);

  /// A member of an object. One that is absent is null.
  [[nodiscard]] Spec operator[](const std::string& key) const;
  /// Whether an object has the key, even with null.
  [[nodiscard]] bool mentions(const std::string& key) const;
  /// Whether it is anything but null.
  explicit operator bool() const;
  [[nodiscard]] bool is_text() const;
  [[nodiscard]] bool is_list() const;

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] std::string text_or(const std::string& fallback) const;
  [[nodiscard]] bool flag_or(bool fallback) const;
  [[nodiscard]] double number() const;
  /// A whole number from 0 to INT32_MAX.
  [[nodiscard]] std::int64_t id() const;
  /// The elements of a list, or none for null.
  [[nodiscard]] std::vector<Spec> items() const;
  /// The members of an object, or none for null.
  [[nodiscard]] std::vector<std::pair<std::string_view, Spec>> members() const;

  /// A component's "type".
  [[nodiscard]] const std::string& type() const { return (*this)["type"].text(); }
  [[noreturn]] void refuse(const std::string& reason) const;
  /// Refuses the value, or a component's type, as one that is not implemented.
  [[noreturn]] void unsupported(const std::string& supported) const;

 private:
  struct File;
  Spec(std::shared_ptr<const File> file, const nlohmann::json& value, std::string key);
  void expect(bool holds, const char* kind) const;

  std::shared_ptr<const File> file_;
  const nlohmann::json* value_;
  std::string key_;
};

/// In quotes, and cut short for a message.
[[nodiscard]] std::string in_quotes(std::string_view token);

}  // namespace example::tokenization
