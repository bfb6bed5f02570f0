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
class Sequential : public Module {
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
    layers_.emplace_back(std::ref(kept));
    return kept;
  }
  template <class Layer>
  decltype(auto) push_back(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>) {
      return push_back(std::to_string(size()), std::move(layer));
    } else {
      layers_.emplace_back(std::move(layer));
      note_change();
    }
  }

  /// The module at a position, which must be of exactly this type. A negative one counts from the
  /// end.
  template <std::derived_from<Module> Layer>
  [[nodiscard]] Layer& at(std::int64_t index) const {
    const auto& layer = layers_[detail::position_among("Sequential", index, size())];
    if (const auto* found = layer.template target<std::reference_wrapper<Layer>>()) return *found;
    throw Error("Sequential: the layer at index " + std::to_string(index) + " has another type");
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(layers_); }

  [[nodiscard]] Variable operator()(Variable x) const {
    report_use();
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

}  // namespace ember::nn
