#include "spec.hpp"

#include <nlohmann/json.hpp>

#include "examples/models/parse_json.hpp"
#include "examples/support/text.hpp"
#include "framework/core/error.hpp"

namespace example::tokenization {

using nlohmann::json;

struct Spec::File {
  std::string path;
  json root;
};

Spec::Spec(std::shared_ptr<const File> file, const json& value, std::string key)
    : file_(std::move(file)), value_(&value), key_(std::move(key)) {}

Spec Spec::parse(std::string_view text, const std::string& path) {
  const auto file = std::make_shared<File>();
  file->path = path;
  file->root = parse_json(text, path);
  const Spec spec(file, file->root, "the file");
  spec.expect(file->root.is_object(), "an object");
  return spec;
}

Spec Spec::operator[](const std::string& key) const {
  static const json absent;
  return {file_, mentions(key) ? value_->at(key) : absent, key};
}

bool Spec::mentions(const std::string& key) const {
  expect(value_->is_object() || value_->is_null(), "an object");
  return value_->contains(key);
}

Spec::operator bool() const { return !value_->is_null(); }
bool Spec::is_text() const { return value_->is_string(); }
bool Spec::is_list() const { return value_->is_array(); }

const std::string& Spec::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Spec::text_or(const std::string& fallback) const { return *this ? text() : fallback; }

bool Spec::flag_or(bool fallback) const {
  if (!*this) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Spec::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::int64_t Spec::id() const {
  expect(value_->is_number_unsigned() && number() <= INT32_MAX, "a whole number below 2^31");
  return value_->get<std::int64_t>();
}

std::vector<Spec> Spec::items() const {
  expect(is_list() || value_->is_null(), "a list");
  std::vector<Spec> all;
  all.reserve(value_->size());
  for (const json& item : *value_) all.push_back({file_, item, key_});
  return all;
}

std::vector<std::pair<std::string_view, Spec>> Spec::members() const {
  if (!*this) return {};
  expect(value_->is_object(), "an object");
  std::vector<std::pair<std::string_view, Spec>> all;
  all.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const json::object_t&>())
    all.emplace_back(key, Spec(file_, value, key));
  return all;
}

void Spec::refuse(const std::string& reason) const {
  throw ember::Error(file_->path + ": " + reason);
}

void Spec::unsupported(const std::string& supported) const {
  const json& name = value_->contains("type") ? value_->at("type") : *value_;
  refuse(key_ + " " + one_line(name.dump(), 40) + " is not supported; expected " + supported);
}

void Spec::expect(bool holds, const char* kind) const {
  if (holds) return;
  refuse("expected " + one_line(key_, 40) + " to be " + kind + ", but it is " +
         (*this ? one_line(value_->dump(), 40) : "missing"));
}

std::string in_quotes(std::string_view token) { return '"' + one_line(token, 40) + '"'; }

}  // namespace example::tokenization
