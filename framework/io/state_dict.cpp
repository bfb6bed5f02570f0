#include "framework/io/state_dict.hpp"

#include <algorithm>
#include <unordered_set>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/write.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

constexpr const char* operation = "load_state_dict";

struct Copy {
  Variable target;
  Variable value;
};

std::string form_of(const Variable& value) {
  return (value.is_sparse() ? "is sparse with shape " : "has shape ") + to_string(value.shape());
}

[[noreturn]] void refuse(const IncompatibleKeys& keys, const StateDict& targets,
                         const StateDict& values) {
  std::string faults;
  for (const std::string& key : keys.missing_keys) faults += fmt::format("\n  {} is missing", key);
  for (const std::string& key : keys.unexpected_keys)
    faults += fmt::format("\n  {} is unexpected", key);
  for (const std::string& key : keys.misshapen_keys) {
    faults += fmt::format("\n  {} must be dense with shape {}, but {}", key,
                          to_string(targets.at(key).shape()), form_of(values.at(key)));
  }
  fail("{}: the state does not fit:{}", operation, faults);
}

/// A value may be a view of a target, and must then be read before that changes.
void part_from_targets(std::vector<Copy>& copies) {
  std::unordered_set<const Storage*> overwritten;
  for (const Copy& copy : copies) overwritten.insert(&value_of(copy.target).tensor.storage());
  for (Copy& copy : copies) {
    if (overwritten.contains(&value_of(copy.value).tensor.storage()))
      copy.value = copy.value.clone();
  }
}

}  // namespace

IncompatibleKeys copy_state(const StateDict& targets, const StateDict& values,
                            const LoadStateOptions& options) {
  IncompatibleKeys keys;
  std::vector<Copy> copies;
  for (const auto& [key, target] : targets) {
    check_writable(operation, dense(operation, target));
    const auto given = values.find(key);
    if (given == values.end() || !given->second.defined()) {
      keys.missing_keys.push_back(key);
    } else if (given->second.is_sparse() || given->second.shape() != target.shape()) {
      keys.misshapen_keys.push_back(key);
    } else {
      copies.push_back({target, given->second});
    }
  }
  // Files from Python often hold tied weights under one of their names.
  std::erase_if(keys.missing_keys, [&](const std::string& key) {
    const Tensor& wanted = value_of(targets.at(key)).tensor;
    return std::ranges::any_of(copies, [&](const Copy& copy) {
      const Tensor& loaded = value_of(copy.target).tensor;
      return loaded.shares_storage(wanted) && loaded.is_same_view(wanted);
    });
  });
  for (const auto& entry : values) {
    if (!targets.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }
  if (options.strict && !keys.empty()) refuse(keys, targets, values);

  const NoGrad no_grad;
  part_from_targets(copies);
  for (const auto& [target, value] : copies) target.copy_(value);
  return keys;
}

}  // namespace ember::detail
