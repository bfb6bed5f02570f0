#include "framework/nn/forward_hooks.hpp"

#include <algorithm>
#include <string_view>
#include <typeinfo>

#include "framework/autograd/variable/module_state.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/nn/module.hpp"
#include "framework/nn/module/type_name.hpp"

namespace ember {
namespace detail {

/// The hooks of one module, in the order in which they run.
class ForwardHooks {
 public:
  /// It has one of the two functions.
  struct Hook {
    ForwardPreHook before;
    ForwardHook after;
    bool is_replayable;
    std::uint64_t id;
  };
  using List = std::vector<std::shared_ptr<Hook>>;

  explicit ForwardHooks(std::shared_ptr<ModuleState> module) : module_(std::move(module)) {}

  [[nodiscard]] std::uint64_t add(ForwardPreHook before, ForwardHook after,
                                  const nn::ForwardHookOptions& options) {
    refuse_capture("registers a forward hook");
    list_.insert(options.prepend ? list_.begin() : list_.end(),
                 std::make_shared<Hook>(
                     Hook{std::move(before), std::move(after), options.replayable, ++added_}));
    ++module_->hook_revision;
    return added_;
  }

  void remove(std::uint64_t id) {
    if (std::erase_if(list_, [id](const auto& hook) { return hook->id == id; }) > 0)
      ++module_->hook_revision;
  }

  [[nodiscard]] const List& list() const { return list_; }

 private:
  std::shared_ptr<ModuleState> module_;
  List list_;
  std::uint64_t added_ = 0;
};

}  // namespace detail

namespace nn {

void ForwardHookHandle::remove() {
  if (const auto hooks = std::exchange(hooks_, {}).lock()) hooks->remove(id_);
}

bool ForwardHookHandle::is_registered() const {
  const auto hooks = hooks_.lock();
  return hooks && std::ranges::any_of(hooks->list(), [&](const auto& h) { return h->id == id_; });
}

bool Module::runs_own_hooks() const {
  if (hooking_ != Hooking::library_layer) return hooking_ == Hooking::enabled;
  // A user's class that derives from a layer may have another call operator. This is "ember::nn::".
  return std::string_view(typeid(*this).name()).starts_with("N5ember2nn");
}

ForwardHookHandle Module::add_hook(detail::ForwardPreHook before, detail::ForwardHook after,
                                   const ForwardHookOptions& options) {
  if (!accepts_hooks()) {
    fail(
        "{}: a hook on the {} would never run. Hooks run on the library's layers, other than the "
        "tables of a collection, on the modules of a Sequential, and on a module that calls "
        "enable_hooks and with_hooks",
        before ? "register_forward_pre_hook" : "register_forward_hook", title());
  }
  if (!hooks_) hooks_ = std::make_shared<detail::ForwardHooks>(state_);
  return {hooks_, hooks_->add(std::move(before), std::move(after), options)};
}

std::string Module::title() const {
  const std::string type = detail::type_name(*this);
  return path_.empty() ? type : fmt::format("{} \"{}\"", type, path_.substr(0, path_.size() - 1));
}

bool Module::prepare_call() const {
  if (__atomic_load_n(&awaits_weights_, __ATOMIC_RELAXED)) check_loaded();
  if (detail::capture_listener != nullptr &&
      state_->called_in_capture.exchange(detail::current_capture) != detail::current_capture) {
    detail::capture_listener->require([module = state_, revision = state_->hook_revision.load()] {
      return module->hook_revision == revision ? detail::Validity::valid
                                               : detail::Validity::expired;
    });
  }
  return hooks_ && !hooks_->list().empty();
}

Variable Module::run_hooks(Variables inputs,
                           FunctionRef<Variable(const Variables&)> forward) const {
  const detail::ForwardHooks::List hooks = hooks_->list();  // a hook may add and remove hooks
  for (const auto& hook : hooks) {
    if (!hook->is_replayable) detail::refuse_capture("calls a forward hook");
    if (!hook->before) continue;
    Variables replaced = hook->before(*this, inputs);
    if (replaced.empty()) continue;
    if (replaced.size() != inputs.size()) {
      fail("a forward pre-hook of the {} must return all {} of its inputs, but returned {}",
           title(), inputs.size(), replaced.size());
    }
    inputs = std::move(replaced);
  }
  Variable output = forward(inputs);
  for (const auto& hook : hooks) {
    if (!hook->after) continue;
    if (Variable replaced = hook->after(*this, inputs, output); replaced.defined())
      output = std::move(replaced);
  }
  return output;
}

}  // namespace nn
}  // namespace ember
