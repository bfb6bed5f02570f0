#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "framework/core/error.hpp"
#include "framework/nn/module.hpp"

namespace ember::nn {

/// Layers that are applied in turn: modules, or any other callables from Variable to Variable.
/// Modules are named by their position.
class Sequential : public Module {
 public:
  Sequential() = default;
  template <class... Layers>
    requires(sizeof...(Layers) > 1 || !(std::same_as<Layers, Sequential> && ...))
  explicit Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  template <class Layer>
  void push_back(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>) {
      layers_.emplace_back(std::ref(child(std::to_string(size()), std::move(layer))));
    } else {
      layers_.emplace_back(std::move(layer));
    }
  }

  [[nodiscard]] std::size_t size() const { return layers_.size(); }

  [[nodiscard]] Variable operator()(Variable x) const {
    for (const auto& layer : layers_) x = layer(std::move(x));
    return x;
  }

 private:
  std::vector<std::function<Variable(Variable&&)>> layers_;
};

/// Modules of one type, named by their position.
template <std::derived_from<Module> Item>
class ModuleList : public Module {
 public:
  Item& push_back(Item item) {
    return items_.emplace_back(child(std::to_string(size()), std::move(item)));
  }

  [[nodiscard]] std::size_t size() const { return items_.size(); }
  /// A negative index counts from the end.
  [[nodiscard]] Item& operator[](std::int64_t index) const {
    const auto count = static_cast<std::int64_t>(size());
    if (index < -count || index >= count) {
      throw Error("ModuleList: index " + std::to_string(index) + " is outside " +
                  std::to_string(count) + " modules");
    }
    return items_[static_cast<std::size_t>(index < 0 ? index + count : index)];
  }

  /// Walks the items in a range-based `for`.
  struct Iterator {
    typename std::vector<std::reference_wrapper<Item>>::const_iterator position;
    Item& operator*() const { return *position; }
    Iterator& operator++() { return ++position, *this; }
    bool operator==(const Iterator&) const = default;
  };
  [[nodiscard]] Iterator begin() const { return {items_.begin()}; }
  [[nodiscard]] Iterator end() const { return {items_.end()}; }

 private:
  std::vector<std::reference_wrapper<Item>> items_;
};

}  // namespace ember::nn
