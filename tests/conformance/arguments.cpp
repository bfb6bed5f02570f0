#include "tests/conformance/arguments.hpp"

namespace conformance {

using namespace ember;

Arguments::Arguments(const Value& test, const Environment& environment)
    : test_(test), environment_(environment) {
  for (const Value& argument : test["args"].items) add(argument.key, argument);
  if (environment.through_out) out_ = Placed::room_for(test["out"]["0"], environment);
}

void Arguments::add(const std::string& path, const Value& value) {
  values_[path] = &value;
  unread_.insert(path);
  if (value.find("data") != nullptr) {
    add_dense(path, value);
  } else if (value.find("indices") != nullptr) {
    add_dense(path + ".indices", value["indices"]);
    add_dense(path + ".values", value["values"]);
    tensors_[path] = sparse_coo(leaf(path + ".indices"), leaf(path + ".values"),
                                Shape(value["shape"].integers()));
  } else {
    for (const Value& item : value.items) add(path + "." + item.key, item);
    // Whoever reads a list takes all of it, while an object's fields count one by one.
    if (value.kind == Value::Kind::object) unread_.erase(path);
    if (value.kind == Value::Kind::list) {
      for (const Value& item : value.items) unread_.erase(path + "." + item.key);
    }
  }
}

void Arguments::add_dense(const std::string& path, const Value& value) {
  Variable tensor = placed_.try_emplace(path, value, environment_).first->second.view().detach();
  const Value* gradients = test_.find("grads");
  if (gradients != nullptr && gradients->find(path) != nullptr && !environment_.through_out) {
    tensor.requires_grad_();
  }
  tensors_[path] = tensor;
}

const Value& Arguments::read(const std::string& name) {
  if (!has(name)) throw Failure("the argument " + name + " is missing");
  unread_.erase(name);
  return *values_.at(name);
}

const Variable& Arguments::leaf(const std::string& path) const {
  if (!is_tensor(path)) throw Failure("the argument " + path + " is not a tensor");
  return tensors_.at(path);
}

const Variable& Arguments::tensor(const std::string& name) {
  read(name);
  return leaf(name);
}

Variables Arguments::tensors(const std::string& name) {
  Variables list;
  for (const Value& item : read(name).items) list.push_back(leaf(name + "." + item.key));
  return list;
}

Operand Arguments::operand(const std::string& name) {
  return is_tensor(name) ? Operand(tensor(name)) : Operand(read(name).number());
}

void Arguments::expect_all_read() const {
  if (!unread_.empty()) throw Failure("unknown argument " + *unread_.begin());
}

void Arguments::expect_final_state() const {
  if (out_) out_->expect_updated("out", test_["out"]["0"]);
  const Value none;
  const Value& after = test_.find("after") != nullptr ? test_["after"] : none;
  for (const Value& updated : after.items) {
    if (!placed_.contains(updated.key)) throw Failure("after names no argument: " + updated.key);
    placed_.at(updated.key).expect_updated("the argument " + updated.key, updated);
  }
  for (const auto& [path, placed] : placed_) {
    if (after.find(path) == nullptr) placed.expect_unchanged("the argument " + path);
  }
}

}  // namespace conformance
