#include <ostream>

#include "framework/autograd/variable.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/tensor/print.hpp"

namespace ember {
namespace {

/// `label` and the elements, with further lines aligned under the first.
std::string labelled(const std::string& label, const detail::Tensor& tensor) {
  return label + format_elements(on_device(tensor, Device::cpu()), static_cast<int>(label.size()));
}

}  // namespace

std::string to_string(const Variable& variable) {
  if (!variable.defined()) return "Variable(undefined)";
  detail::refuse_capture("prints a Variable");
  const detail::Value& value = detail::value_of(variable);
  std::string text = value.is_sparse() ? labelled("Variable(indices=", value.pattern->indices) +
                                             ",\n" + labelled("         values=", value.tensor)
                                       : labelled("Variable(", value.tensor);
  text += ", shape=" + to_string(value.shape());
  if (value.is_sparse()) text += ", nnz=" + std::to_string(variable.nnz());
  text += ", dtype=" + to_string(variable.dtype());
  if (!variable.device().is_cpu()) text += ", device=" + to_string(variable.device());
  if (variable.requires_grad()) {
    text += variable.is_leaf() ? ", requires_grad"
                               : ", from=" + variable.state().current_edge().node->name;
  }
  return text + ")";
}

std::ostream& operator<<(std::ostream& stream, const Variable& variable) {
  return stream << to_string(variable);
}

}  // namespace ember
