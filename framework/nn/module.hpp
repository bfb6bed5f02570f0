#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/autograd/variable.hpp"
#include "framework/autograd/zero_grad.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/io/state_dict.hpp"
#include "framework/nn/forward_hooks.hpp"
#include "framework/nn/skip_init.hpp"

namespace ember {

/// Variables with their dotted names, in the order of their registration.
using NamedVariables = std::vector<std::pair<std::string, Variable>>;

namespace nn {
class Module;
}  // namespace nn

namespace detail {

struct HookedLayer;
struct ModuleState;

/// An empty list keeps the inputs, and an undefined Variable the output.
using ForwardPreHook = std::function<Variables(const nn::Module&, const Variables&)>;
using ForwardHook = std::function<Variable(const nn::Module&, const Variables&, const Variable&)>;

}  // namespace detail

namespace nn {

/// Modules with their dotted names: `for (const auto& [name, module] : model.named_modules())`.
using NamedModules = std::vector<std::pair<std::string, Module&>>;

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
  /// This module, under the name "", and all below it, each parent before its children.
  [[nodiscard]] NamedModules named_modules();
  /// Only those directly below it.
  [[nodiscard]] NamedModules named_children() const;

  /// Calls `hook(module, inputs, output)` after each call of this module. It may return a Variable,
  /// which replaces the output. Throws unless the module `accepts_hooks`.
  template <class Hook>
  ForwardHookHandle register_forward_hook(Hook hook, const ForwardHookOptions& options = {}) {
    auto after = [hook = std::move(hook)](const Module& module, const Variables& inputs,
                                          const Variable& output) mutable -> Variable {
      if constexpr (std::is_void_v<decltype(hook(module, inputs, output))>) {
        return hook(module, inputs, output), Variable();
      } else {
        return hook(module, inputs, output);
      }
    };
    return add_hook({}, std::move(after), options);
  }
  /// Calls `hook(module, inputs)` before each call. It may return Variables, which replace the
  /// inputs, or a Variable, which replaces the first.
  template <class Hook>
  ForwardHookHandle register_forward_pre_hook(Hook hook, const ForwardHookOptions& options = {}) {
    auto before = [hook = std::move(hook)](const Module& module,
                                           const Variables& inputs) mutable -> Variables {
      using Result = decltype(hook(module, inputs));
      if constexpr (std::is_void_v<Result>) {
        return hook(module, inputs), Variables();
      } else if constexpr (std::is_convertible_v<Result, Variable>) {
        Variables replaced = inputs;
        if (Variable first = hook(module, inputs); first.defined()) replaced.at(0) = first;
        return replaced;
      } else {
        return hook(module, inputs);
      }
    };
    return add_hook(std::move(before), {}, options);
  }
  /// Whether it is a layer of the library, is in a `Sequential`, or has called `enable_hooks`.
  [[nodiscard]] bool accepts_hooks() const { return is_in_sequential_ || runs_own_hooks(); }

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

  /// Promises, in a constructor, that the call operator goes through `with_hooks`.
  void enable_hooks() { hooking_ = Hooking::enabled; }
  /// `forward(inputs...)`, between this module's pre-hooks and hooks. The inputs are Variables.
  template <class Forward, class... Inputs>
  [[nodiscard]] Variable with_hooks(const Forward& forward, const Inputs&... inputs) const {
    if (!begin_call() || !runs_own_hooks()) [[likely]]
      return forward(inputs...);
    return run_hooks({inputs...}, [&](const Variables& given) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) -> Variable {
        return forward(given[I]...);
      }(std::index_sequence_for<Inputs...>());
    });
  }

 private:
  friend class EmbeddingBagCollection;
  friend detail::HookedLayer;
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

  /// Why the call operator is known to run hooks.
  enum class Hooking : std::uint8_t { none, library_layer, enabled };

  /// Whether there are hooks. It may be asked more than once in a call.
  [[nodiscard]] bool begin_call() const {
    return (hooks_ || detail::capture_listener != nullptr ||
            __atomic_load_n(&awaits_weights_, __ATOMIC_RELAXED)) &&
           prepare_call();
  }
  /// The rare part of that, which also makes a capture depend on the hooks as they are now.
  [[nodiscard]] bool prepare_call() const;
  /// Refuses parameters that `SkipInit` left unset.
  void check_loaded() const;
  [[nodiscard]] bool runs_own_hooks() const;
  [[nodiscard]] Variable run_hooks(Variables inputs,
                                   FunctionRef<Variable(const Variables&)> forward) const;
  ForwardHookHandle add_hook(detail::ForwardPreHook before, detail::ForwardHook after,
                             const ForwardHookOptions& options);
  /// Its type and path, for errors.
  [[nodiscard]] std::string title() const;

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
  /// The Variables of `state_dict` themselves, since loading gives a sparse one new contents.
  [[nodiscard]] StateDict persistent() const;
  void convert(std::optional<Device> device, std::optional<DType> dtype);

  std::vector<std::unique_ptr<Member>> members_;
  std::map<std::string, Member*> by_name_;
  std::string path_;  ///< from the outermost module, such as "blocks.0."
  std::shared_ptr<detail::ModuleState> state_;
  std::shared_ptr<detail::ForwardHooks> hooks_;  ///< null until one is registered
  Hooking hooking_ = Hooking::none;
  bool is_in_sequential_ = false;
  mutable bool awaits_weights_ = detail::skips_init;
};

/// A table of the modules, with the shapes and counts of their parameters.
[[nodiscard]] std::string to_string(const Module& module);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, const Module& module);

}  // namespace nn

namespace detail {

/// The base of the library's layers, whose call operators go through `with_hooks`. A layer with
/// several results gives the hooks its first, and keeps the others aside in its lambda.
struct HookedLayer : nn::Module {
  HookedLayer() { hooking_ = Hooking::library_layer; }

 protected:
  /// For a layer that does better without `with_hooks`, which cannot give away a temporary.
  [[nodiscard]] bool has_hooks() const { return begin_call(); }
};

}  // namespace detail
}  // namespace ember
