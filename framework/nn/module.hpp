#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/autograd/zero_grad.hpp"

namespace ember {

/// Variables by their dotted names, such as "head.weight".
using StateDict = std::map<std::string, Variable>;
/// The same, in the order of their registration.
using NamedVariables = std::vector<std::pair<std::string, Variable>>;

namespace nn {

/// A part of a model. It registers its parameters and children in the lines that declare them:
///
///     struct Model : nn::Module {
///       nn::Linear& head = child("head", nn::Linear(16, 2));
///       Variable& gain = parameter("gain", ones({2}));
///       Variable operator()(const Variable& x) const { return gain * head(x); }
///     };
///
/// A member that is declared without `child` or `parameter` is never trained. Modules move but do
/// not copy: to clone one, construct it again and call `load_state_dict`.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = delete;
  virtual ~Module() = default;

  /// Of this module and all below it. A Variable that is registered twice is listed once.
  [[nodiscard]] Variables parameters() const;
  [[nodiscard]] NamedVariables named_parameters() const;
  [[nodiscard]] Variables buffers() const;
  [[nodiscard]] NamedVariables named_buffers() const;

  /// The parameters and buffers, off the tape. They share their elements with the module.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies values in. If a key is missing, unexpected or misshapen, it lists them all in an error
  /// and changes nothing.
  void load_state_dict(const StateDict& state);

  /// Sets the mode of this module and all below it. A new module is training.
  void train(bool training = true);
  void eval() { train(false); }
  [[nodiscard]] bool is_training() const { return training_; }

  /// Clears the gradient of every parameter.
  void zero_grad(const ZeroGradOptions& options = {}) const;

 protected:
  /// Registers a trainable Variable. An undefined one holds the place of an absent parameter. Keep
  /// the reference, so that assigning to the member also changes what is registered.
  Variable& parameter(std::string name, const Variable& value);
  /// Registers state that is saved but not trained.
  Variable& buffer(std::string name, Variable value);

  /// Moves a module in as a child.
  template <std::derived_from<Module> Child>
  Child& child(std::string name, Child module) {
    return static_cast<Child&>(adopt(std::move(name), std::make_unique<Child>(std::move(module))));
  }
  /// Builds a child in place, as a module that captures `this` needs.
  template <std::derived_from<Module> Child, class... Args>
    requires(!(sizeof...(Args) == 1 && (std::same_as<Args, Child> && ...)))
  Child& child(std::string name, Args&&... args) {
    return static_cast<Child&>(
        adopt(std::move(name), std::make_unique<Child>(std::forward<Args>(args)...)));
  }

 private:
  /// Each is allocated on its own, so references to it survive a move of the module.
  struct Member {
    std::string name;
    Variable value;
    bool is_parameter = false;
    std::unique_ptr<Module> module;
  };

  Member& add(Member member);
  /// Gives the parameters in a member their dotted names, for `to_dot`.
  void label(const Member& member) const;
  Module& adopt(std::string name, std::unique_ptr<Module> module);
  void collect(const std::string& prefix, bool parameters, NamedVariables& found) const;

  std::vector<std::unique_ptr<Member>> members_;
  std::string path_;  ///< from the outermost module, such as "blocks.0."
  bool training_ = true;
};

}  // namespace nn
}  // namespace ember
