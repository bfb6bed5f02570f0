// The printed table of a module.

#include <algorithm>
#include <ostream>
#include <unordered_map>

#include "framework/core/fail.hpp"
#include "framework/nn/module.hpp"
#include "framework/nn/module/type_name.hpp"

namespace ember::nn {
namespace {

std::string with_commas(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

struct Row {
  std::string title;
  std::int64_t count = 0;
  std::string parameters = {};
};

}  // namespace

std::string to_string(const Module& module) {
  std::vector<Row> rows;
  std::unordered_map<const detail::State*, std::string> first_names;
  std::int64_t trainable = 0;
  const auto describe = [&](const Variable& value, const std::string& path) {
    const std::string shape = to_string(value.shape());
    const auto [first, is_new] = first_names.emplace(&value.state(), path);
    if (!is_new) return shape + " tied to " + first->second;
    if (value.requires_grad()) trainable += value.numel();
    return value.requires_grad() ? shape : shape + " frozen";
  };
  const auto list = [&](const auto& self, const Module& part, const std::string& label,
                        const std::string& path, std::size_t depth) -> void {
    Row row{std::string(2 * depth, ' ') + label + detail::type_name(part), part.num_parameters()};
    for (const auto& member : part.members_) {
      if (!member->is_parameter || !member->value.defined()) continue;
      if (!row.parameters.empty()) row.parameters += ", ";
      row.parameters += member->name + ' ' + describe(member->value, path + member->name);
    }
    rows.push_back(std::move(row));
    for (const auto& member : part.members_) {
      if (member->module)
        self(self, *member->module, member->name + ": ", path + member->name + '.', depth + 1);
    }
  };
  list(list, module, "", "", 0);

  const std::string total = with_commas(rows[0].count);
  std::size_t width = 0;
  for (const Row& row : rows) width = std::max(width, row.title.size() + 2 + total.size());
  std::string text;
  for (const Row& row : rows) {
    text += row.title;
    if (row.count > 0 || !row.parameters.empty())
      text += fmt::format("{:>{}}", with_commas(row.count), width - row.title.size());
    text += row.parameters.empty() ? "\n" : "  " + row.parameters + '\n';
  }
  return text + total + " parameters, of which " + with_commas(trainable) + " are trainable";
}

std::ostream& operator<<(std::ostream& stream, const Module& module) {
  return stream << to_string(module);
}

}  // namespace ember::nn
