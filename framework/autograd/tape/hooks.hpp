#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// The hooks on the gradients that reach a node.
class Hooks : public RefCounted {
 public:
  /// May return an undefined Variable, which keeps the gradient.
  using Function = std::function<Variable(const Variable&)>;
  /// In place of an output's number: after a leaf has accumulated.
  static constexpr int after_accumulation = -1;
  /// Likewise: when a backward starts that leads to this leaf. It is given nothing.
  static constexpr int before_backward = -2;

  static void destroy(Hooks* hooks) { delete hooks; }

  /// A replay skips a hook that `minds_captures`, which must itself say when that would be wrong.
  [[nodiscard]] std::uint64_t add(int output, Function function, bool minds_captures = false);
  void remove(std::uint64_t id);
  [[nodiscard]] std::size_t size() const;
  /// A copy, so that a hook may add and remove hooks.
  [[nodiscard]] std::vector<Function> functions(int output) const;

  /// A retainer is a Leaf that collects the gradient of a Variable that is no leaf.
  void add_retainer(int output, Ref<Node> leaf);
  /// Whether it was there.
  bool drop_retainer(const Ref<Node>& leaf);
  [[nodiscard]] std::vector<Ref<Node>> retainers(int output) const;

 private:
  struct Entry {
    int output;
    Function function;
    Ref<Node> retainer;
    bool minds_captures = false;
  };

  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;  ///< by id
  std::uint64_t added_ = 0;
};

}  // namespace ember::detail
