#include "schema.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>

using namespace ember;

namespace example::click_log {
namespace {

std::vector<std::string> items_of(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream >> std::ws, item, ',');) items.push_back(item);
  return items;
}

/// A column answers to its name in any case, and with anything between its words.
std::string spelling_of(std::string name) {
  std::erase_if(name, [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

}  // namespace

void Schema::add_categorical(const std::string& list, std::int64_t usual_buckets, char separator) {
  for (std::string item : items_of(list)) {
    std::int64_t count = usual_buckets;
    if (const std::size_t colon = item.rfind(':'); colon != std::string::npos) {
      const char* const end = item.data() + item.size();
      if (std::from_chars(&item[colon + 1], end, count).ptr != end || item.back() == ':' ||
          count < 1)
        throw Error("expected a column and its buckets, such as user:1000000, but got " + item);
      item.resize(colon);
    }
    categorical.push_back(item);
    buckets.push_back(count);
    separators.push_back(separator);
  }
}

void Schema::add_numeric(const std::string& list) { numeric = items_of(list); }

void Schema::check() const {
  if (categorical.empty()) throw Error("name the columns of ids with --categorical or --bags");
  std::set<std::string> seen{spelling_of(label)};
  for (const auto* names : {&categorical, &numeric}) {
    for (const std::string& name : *names) {
      if (!seen.insert(spelling_of(name)).second)
        throw Error("the column \"" + name + "\" is named twice");
    }
  }
}

std::vector<nn::EmbeddingBagConfig> Schema::tables(Device device) const {
  std::vector<nn::EmbeddingBagConfig> configs;
  for (std::size_t i = 0; i < categorical.size(); ++i) {
    std::string name = categorical[i];
    std::ranges::replace(name, '.', '_');  // dots part the names of modules
    configs.push_back({name, buckets.at(i), width, {.mode = BagMode::mean, .device = device}});
  }
  return configs;
}

data::TableStream Schema::open(const std::string& path, bool with_label,
                               const data::TableOptions& format) const {
  data::TableStreamOptions options{.dtype = DType::float64, .table = format};
  for (std::size_t i = 0; i < categorical.size(); ++i) {
    options.categorical.push_back({categorical[i], buckets.at(i)});
    if (separators.at(i) != 0)
      options.categorical.back().separator = static_cast<char>(separators[i]);
  }
  for (const std::string& name : numeric) options.numeric.push_back({name, NAN});
  if (with_label) options.numeric.push_back({label});
  return data::TableStream(path, options);
}

Variable Schema::clicks(const data::TableBatch& batch, const std::string& path) const {
  const Variable labels = batch.numbers.select(1, -1);
  const Variable is_bad =
      std::isnan(threshold) ? logical_and(labels != 0, labels != 1) : isnan(labels);
  if (any(is_bad).item<bool>()) {
    const auto row = argmax(is_bad.to(DType::int64)).item<std::int64_t>();
    std::ostringstream message;
    message << path << ", line " << batch.lines[row] << ": the label is " << labels[row].item()
            << "; expected 0 or 1, or a --threshold from which a number counts as a click";
    throw Error(message.str());
  }
  return (std::isnan(threshold) ? labels : labels >= threshold).to(DType::float32);
}

}  // namespace example::click_log
