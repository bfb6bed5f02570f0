#include "framework/io/state_dict.hpp"

#include <algorithm>

#include "framework/autograd/write.hpp"
#include "framework/backend/tensor_ops.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail {
namespace {

constexpr const char* operation = "load_state_dict";

struct Copy {
  Tensor target;
  Tensor value;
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
  for (Copy& copy : copies) {
    const auto is_overwritten = [&](const Copy& other) {
      return copy.value.may_overlap(other.target);
    };
    if (std::ranges::any_of(copies, is_overwritten)) copy.value = copied(copy.value);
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
      copies.push_back({value_of(target).tensor, value_of(given->second).tensor});
    }
  }
  // Files from Python often hold tied weights under one of their names.
  std::erase_if(keys.missing_keys, [&](const std::string& key) {
    const Tensor& wanted = value_of(targets.at(key)).tensor;
    return std::ranges::any_of(copies, [&](const Copy& copy) {
      return copy.target.shares_storage(wanted) && copy.target.is_same_view(wanted);
    });
  });
  for (const auto& entry : values) {
    if (!targets.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }
  if (options.strict && !keys.empty()) refuse(keys, targets, values);

  part_from_targets(copies);
  for (const auto& [target, value] : copies) {
    target.storage().bump_version();
    copy_into(value, target);
  }
  return keys;
}

}  // namespace ember::detail
