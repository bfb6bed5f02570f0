#include "framework/io/safetensors/header.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";

/// A SAX handler, so that nothing is built but the header itself.
class HeaderBuilder {
 public:
  SafetensorsHeader header;

  bool start_object(std::size_t /*size*/) {
    if (depth_ > in_header) other_value("an object");
    if (depth_ == in_header) entry_ = {};
    ++depth_;
    return true;
  }
  bool end_object() {
    if (--depth_ == in_header && name_ != metadata_key) add_entry();
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    if (depth_ == in_entry && list() != nullptr) {
      if (*list()) refuse(field_ + " twice");
      list()->emplace();
    } else {
      other_value("a list");
    }
    ++depth_;
    return true;
  }
  bool end_array() {
    --depth_;
    return true;
  }
  bool key(std::string& text) {
    if (depth_ == in_header) name_ = text;
    if (depth_ == in_entry) field_ = text;
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == in_entry && name_ == metadata_key) {
      header.metadata[field_] = std::move(text);
    } else if (depth_ == in_entry && field_ == "dtype") {
      if (entry_.dtype) refuse("dtype twice");
      entry_.dtype = std::move(text);
    } else {
      other_value("text");
    }
    return true;
  }
  bool number_unsigned(std::uint64_t number) {
    if (depth_ != in_list || list() == nullptr || !std::in_range<std::int64_t>(number))
      return other_value(fmt::format("the number {}", number));
    if ((*list())->size() == max_rank)
      refuse(fmt::format("more than {} numbers in its {}", max_rank, field_));
    (*list())->push_back(static_cast<std::int64_t>(number));
    return true;
  }
  bool number_integer(std::int64_t number) {
    return other_value(fmt::format("the number {}", number));
  }
  bool number_float(double number, const std::string& /*text*/) {
    return other_value(fmt::format("the number {:#}", number));
  }
  bool boolean(bool value) { return other_value(value ? "true" : "false"); }
  bool null() { return (depth_ == in_header && name_ == metadata_key) || other_value("null"); }
  bool binary(Json::binary_t& /*bytes*/) { return other_value("bytes"); }

  static bool parse_error(std::size_t position, const std::string& /*token*/,
                          const Json::exception& /*error*/) {
    fail("its header is not valid JSON at byte {}", position);
  }

 private:
  static constexpr int in_header = 1;
  static constexpr int in_entry = 2;
  static constexpr int in_list = 3;

  struct Fields {
    std::optional<std::string> dtype;
    std::optional<Shape> shape;
    std::optional<Shape> offsets;
  };

  [[noreturn]] void refuse(std::string_view fault) const {
    fail("{} has {}", in_quotes(name_), fault);
  }

  /// Where the numbers of the current field go, if it is one of the two lists.
  std::optional<Shape>* list() {
    if (name_ == metadata_key) return nullptr;
    if (field_ == "shape") return &entry_.shape;
    return field_ == "data_offsets" ? &entry_.offsets : nullptr;
  }

  /// A value that is out of place, unless it is in a field that the format does not define.
  bool other_value(std::string_view what) {
    if (depth_ <= in_header) refuse(fmt::format("{} in place of its description", what));
    if (name_ == metadata_key)
      refuse(fmt::format("{} for {}, but only text is allowed", what, in_quotes(field_)));
    if (field_ == "dtype" || list() != nullptr) refuse(fmt::format("{} in its {}", what, field_));
    return true;
  }

  void add_entry() {
    if (!entry_.dtype) refuse("no dtype");
    if (!entry_.shape) refuse("no shape");
    if (!entry_.offsets || entry_.offsets->size() != 2) refuse("no pair of data_offsets");
    SafetensorsHeader::Entry entry{nullptr, *entry_.shape, (*entry_.offsets)[0],
                                   (*entry_.offsets)[1]};
    const auto type =
        std::ranges::find(stored_types(), *entry_.dtype, &StoredType::safetensors_name);
    if (type != stored_types().end()) {
      entry.type = &*type;
      const std::int64_t bytes =
          concerning(in_quotes(name_), [&] { return stored_bytes(*type, entry.shape); });
      if (entry.end - entry.begin != bytes) {
        refuse(fmt::format("the data_offsets {}, but {} of shape {} takes {} bytes",
                           to_string(*entry_.offsets), type->safetensors_name,
                           to_string(entry.shape), bytes));
      }
    } else {
      entry.lacking_dtype = *entry_.dtype;
      if (entry.end < entry.begin) refuse("data_offsets that end before they begin");
    }
    if (!header.entries.emplace(name_, entry).second) refuse("two descriptions");
  }

  int depth_ = 0;
  std::string name_;
  std::string field_;
  Fields entry_;
};

std::string json_string(const std::string& text) {
  check_utf8(text);
  return Json(text).dump();
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text) {
  HeaderBuilder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder.header);
}

std::string to_json(const SafetensorsHeader& header) {
  std::string metadata;
  for (const auto& [key, value] : header.metadata)
    metadata += fmt::format(",{}:{}", json_string(key), json_string(value));
  std::string members;
  if (!metadata.empty()) members = fmt::format(R"(,"{}":{{{}}})", metadata_key, metadata.substr(1));
  for (const auto& [name, entry] : header.entries) {
    if (name == metadata_key) fail("the format reserves the name {}", metadata_key);
    members +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_string(name),
                    entry.type->safetensors_name, to_string(entry.shape), entry.begin, entry.end);
  }
  std::string text = "{" + members.erase(0, 1) + "}";
  text.append(-text.size() % 8, ' ');
  return text;
}

}  // namespace ember::detail
