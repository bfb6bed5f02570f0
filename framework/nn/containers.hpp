#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "framework/core/error.hpp"
#include "framework/nn/module.hpp"

namespace ember::detail {

/// Checks an index, of which a negative one counts from the end.
inline std::size_t position_among(const char* container, std::int64_t index, std::int64_t count) {
  if (index < -count || index >= count) {
    throw Error(std::string(container) + ": index " + std::to_string(index) + " is outside " +
                std::to_string(count) + " modules");
  }
  return static_cast<std::size_t>(index < 0 ? index + count : index);
}

}  // namespace ember::detail

namespace ember::nn {

/// Layers that are applied in turn: modules, or any other callables from Variable to Variable.
/// Modules are named by their position, unless they are given a name.
class Sequential : public detail::HookedLayer {
 public:
  Sequential() = default;
  template <class... Layers>
    requires(sizeof...(Layers) > 1 || !(std::same_as<Layers, Sequential> && ...))
  explicit Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  /// Appends a layer. A module is returned, at the place where it stays.
  template <std::derived_from<Module> Layer>
  Layer& push_back(std::string name, Layer layer) {
    Layer& kept = child(std::move(name), std::move(layer));
    Module& module = kept;
    module.is_in_sequential_ = true;
    layers_.push_back({std::ref(kept), &module});
    return kept;
  }
  template <class Layer>
  decltype(auto) push_back(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>) {
      return push_back(std::to_string(size()), std::move(layer));
    } else {
      layers_.push_back({std::move(layer), nullptr});
      note_change();
    }
  }

  /// The module at a position, which must be of exactly this type. A negative one counts from the
  /// end.
  template <std::derived_from<Module> Layer>
  [[nodiscard]] Layer& at(std::int64_t index) const {
    const auto& layer = layers_[detail::position_among("Sequential", index, size())].call;
    if (const auto* found = layer.template target<std::reference_wrapper<Layer>>()) return *found;
    throw Error("Sequential: the layer at index " + std::to_string(index) + " has another type");
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(layers_); }

  [[nodiscard]] Variable operator()(Variable x) const {
    if (!has_hooks()) return in_turn(std::move(x));
    return with_hooks([&](const Variable& in) { return in_turn(in); }, x);
  }

 private:
  struct Step {
    std::function<Variable(Variable&&)> call;
    const Module* module;  ///< null for a callable that is none
  };

  /// Runs the hooks of the modules that do not run their own.
  [[nodiscard]] Variable in_turn(Variable x) const {
    report_use();
    for (const Step& step : layers_) {
      const Module* const module = step.module;
      if (module != nullptr && module->begin_call() && !module->runs_own_hooks()) {
        x = module->run_hooks({x}, [&](const Variables& in) { return step.call(Variable(in[0])); });
      } else {
        x = step.call(std::move(x));
      }
    }
    return x;
  }

  std::vector<Step> layers_;
};

/// Modules of one type, named by their position.
template <std::derived_from<Module> Item>
class ModuleList : public Module {
 public:
  /// Appends an item, and returns it at the place where it stays.
  Item& push_back(Item item) {
    return items_.emplace_back(child(std::to_string(size()), std::move(item)));
  }
  /// Builds an item in place from the arguments of its constructor.
  template <class... Args>
  Item& emplace_back(Args&&... args) {
    return items_.emplace_back(child<Item>(std::to_string(size()), std::forward<Args>(args)...));
  }

  [[nodiscard]] std::int64_t size() const { return report_use(), std::ssize(items_); }
  /// A negative index counts from the end.
  [[nodiscard]] Item& operator[](std::int64_t index) const {
    return items_[detail::position_among("ModuleList", index, size())];
  }

  /// Walks the items in a range-based `for`.
  struct Iterator {
    typename std::vector<std::reference_wrapper<Item>>::const_iterator position;
    Item& operator*() const { return *position; }
    Iterator& operator++() { return ++position, *this; }
    bool operator==(const Iterator&) const = default;
  };
  [[nodiscard]] Iterator begin() const { return report_use(), Iterator{items_.begin()}; }
  [[nodiscard]] Iterator end() const { return {items_.end()}; }

 private:
  std::vector<std::reference_wrapper<Item>> items_;
};

/// Modules by name, in the order of their insertion. They are of type `Item` or derive from it.
template <std::derived_from<Module> Item = Module>
class ModuleDict : public Module {
 public:
  /// Adds an item under a new name without dots, and returns it at the place where it stays.
  template <std::derived_from<Item> Kind = Item>
  Kind& insert(const std::string& name, Kind item) {
    Kind& kept = child(name, std::move(item));
    items_.emplace_back(name, kept);
    return kept;
  }

  [[nodiscard]] std::int64_t size() const { return report_use(), std::ssize(items_); }
  [[nodiscard]] bool contains(const std::string& name) const { return find(name) != nullptr; }
  [[nodiscard]] Item& operator[](const std::string& name) const {
    if (Item* const item = find(name)) return *item;
    throw Error("ModuleDict: there is no module \"" + name + '"');
  }
  /// The same as its own type: `heads.at<nn::Linear>("topic")(x)`.
  template <std::derived_from<Item> Kind>
  [[nodiscard]] Kind& at(const std::string& name) const {
    if (auto* const item = dynamic_cast<Kind*>(&(*this)[name])) return *item;
    throw Error("ModuleDict: the module \"" + name + "\" has another type");
  }

  /// For `for (const auto& [name, item] : dict)`.
  [[nodiscard]] auto begin() const { return report_use(), items_.begin(); }
  [[nodiscard]] auto end() const { return items_.end(); }

 private:
  [[nodiscard]] Item* find(const std::string& name) const {
    for (const auto& [key, item] : *this) {
      if (key == name) return &item;
    }
    return nullptr;
  }

  std::vector<std::pair<std::string, Item&>> items_;
};

}  // namespace ember::nn
