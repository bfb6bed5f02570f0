#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/autograd/zero_grad.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/io/state_dict.hpp"

namespace ember {

/// Variables with their dotted names, in the order of their registration.
using NamedVariables = std::vector<std::pair<std::string, Variable>>;

namespace nn {

/// The options of `Module::buffer`.
struct BufferOptions {
  bool persistent = true;    ///< otherwise `state_dict` leaves it out
  bool keeps_dtype = false;  ///< `to` moves it between devices, but never converts it
  bool required = true;      ///< otherwise a state may lack it, and it keeps its value
  bool finite = false;       ///< a state is refused if it gives it a NaN or an infinity
};

/// A part of a model. It registers its parameters and children in the lines that declare them:
///
///     struct Model : nn::Module {
///       nn::Linear& head = child("head", nn::Linear(16, 2));
///       Variable& gain = parameter("gain", ones({2}));
///       Variable operator()(const Variable& x) const { return gain * head(x); }
///     };
///
/// A member that is declared without `child` or `parameter` is never trained. Modules move but do
/// not copy: to clone one, construct it again and call `load_state_dict`. To tie two parameters,
/// assign one to the other: `head.weight = words.weight`.
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Of this module and all below it. A Variable that is registered twice is listed once. They warn
  /// of a parameter that was replaced by one that needs no gradient, unless it is frozen.
  [[nodiscard]] Variables parameters() const;
  [[nodiscard]] NamedVariables named_parameters() const;
  /// The same for the buffers.
  [[nodiscard]] Variables buffers() const;
  [[nodiscard]] NamedVariables named_buffers() const;
  /// How many numbers the parameters hold. Tied ones count once.
  [[nodiscard]] std::int64_t num_parameters() const;

  /// The module below this one at a dotted path, such as "blocks.0".
  [[nodiscard]] Module& get_submodule(const std::string& path) const;
  /// Calls `visit` on every module below this one, children before their parent, and on this one.
  void apply(FunctionRef<void(Module&)> visit);

  /// The parameters and buffers, off the tape. They share their elements with the module.
  [[nodiscard]] StateDict state_dict() const;
  /// Copies values in. If a key is missing, unexpected or misshapen, it lists them all in an error
  /// and changes nothing, as it does if tied keys have different values. With `{.strict = false}`
  /// it loads the rest, and returns the lists.
  IncompatibleKeys load_state_dict(const StateDict& state, const LoadStateOptions& options = {});

  /// Sets the mode of this module and all below it. A new module is training.
  void train(bool training = true);
  void eval() { train(false); }
  [[nodiscard]] bool is_training() const;

  /// Converts the parameters, their gradients and the buffers in place, so ties, hooks and
  /// optimizers stay valid. A dtype must be a float, and applies only to floats.
  void to(Device device) { convert(device, {}); }
  void to(DType dtype) { convert({}, dtype); }
  void to(Device device, DType dtype) { convert(device, dtype); }

  /// With `false`, freezes every parameter: backward gives it no gradient, so no optimizer moves
  /// it.
  void requires_grad_(bool wanted = true);
  /// Clears the gradient of every parameter.
  void zero_grad(const ZeroGradOptions& options = {}) const;

 protected:
  /// Registers a trainable Variable. An undefined one holds the place of an absent parameter. Keep
  /// the reference, so that assigning to the member also changes what is registered.
  Variable& parameter(std::string name, const Variable& value);
  /// Registers state that is saved but not trained.
  Variable& buffer(std::string name, Variable value, const BufferOptions& options = {});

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
  /// For a container that a capture may use without any of its parameters.
  void report_use() const { (void)is_training(); }

 private:
  friend class Sequential;
  friend std::string to_string(const Module& module);
  friend detail::LoadAccess;

  /// Each is allocated on its own, so references to it survive a move of the module.
  struct Member {
    Member() = default;
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    std::string name;
    Variable value;
    bool is_parameter = false;
    std::unique_ptr<Module> module;
    BufferOptions options = {};
    detail::Ref<detail::Node> registered;  ///< the Leaf of the parameter that was first here
  };

  static constexpr bool loads_tensors = true;
  [[nodiscard]] detail::LoadPlan plan_load(const StateDict& state,
                                           const detail::TensorSource& source,
                                           IncompatibleKeys* skipped = nullptr) const;

  Member& add(std::string name);
  /// Makes compiled functions capture it anew.
  void note_change();
  /// Gives the parameters in a member their dotted names, for `to_dot`.
  void label(const Member& member) const;
  Module& adopt(std::string name, std::unique_ptr<Module> module);
  /// Calls `visit(dotted name, member)` on the defined parameters, or else the buffers.
  void for_each_variable(bool parameters,
                         FunctionRef<void(const std::string&, const Member&)> visit,
                         const std::string& prefix = {}) const;
  /// The same as a list, with each Variable once.
  [[nodiscard]] NamedVariables distinct(bool parameters) const;
  void convert(std::optional<Device> device, std::optional<DType> dtype);

  std::vector<std::unique_ptr<Member>> members_;
  std::map<std::string, Member*> by_name_;
  std::string path_;  ///< from the outermost module, such as "blocks.0."
  std::shared_ptr<detail::ModuleState> state_;
};

/// A table of the modules, with the shapes and counts of their parameters.
[[nodiscard]] std::string to_string(const Module& module);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace nn
}  // namespace ember
