#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "framework/autograd/variable.hpp"

namespace ember {

/// The options of `compile`.
struct CompileOptions {
  /// Keep eager mode's bits. Otherwise batch norm may fold into convolutions, and sums and layouts
  /// may change.
  bool exact = true;
  /// A program is checked against a real run at its calls 8, 16, 32 and so on, and then this often.
  std::int64_t check_every = 256;
};

/// How the calls of a compiled function were served. Each call counts once.
struct CompileStats {
  std::int64_t captures = 0;  ///< real runs that were recorded, the checks among them
  std::int64_t replays = 0;
  std::int64_t eager_calls = 0;
};

namespace detail::compiler {
class Dispatcher;
}

/// What every `Compiled` has. Copies share their programs.
class CompiledFunction {
 public:
  /// The calls so far.
  [[nodiscard]] CompileStats stats() const;
  /// The memory that it keeps between replays for their intermediate values.
  [[nodiscard]] std::int64_t planned_bytes() const;
  /// The memory that it keeps for packed weights and other constants.
  [[nodiscard]] std::int64_t packed_bytes() const;

 protected:
  CompiledFunction(std::function<Variables(const Variables&)> function,
                   const CompileOptions& options);
  [[nodiscard]] Variables call(const Variables& inputs) const;

 private:
  friend std::string to_string(const CompiledFunction& function);
  [[nodiscard]] detail::compiler::Dispatcher& dispatcher() const;

  std::shared_ptr<detail::compiler::Dispatcher> dispatcher_;
};

/// The kernels that each of its programs runs, and the memory that it plans.
[[nodiscard]] std::string to_string(const CompiledFunction& function);
/// Prints `to_string`.
std::ostream& operator<<(std::ostream& stream, const CompiledFunction& function);

/// What `compile` returns. `Result` is a Variable, `Variables` or void.
template <class Result>
class Compiled : public CompiledFunction {
 public:
  /// Takes a function with that result.
  template <std::invocable<const Variables&> Function>
  Compiled(Function function, const CompileOptions& options)
      : CompiledFunction(
            [own = std::make_shared<Function>(std::move(function))](const Variables& inputs) {
              if constexpr (std::is_void_v<Result>) {
                (*own)(inputs);
                return Variables();
              } else if constexpr (std::same_as<Result, Variable>) {
                return Variables{(*own)(inputs)};
              } else {
                return Variables((*own)(inputs));
              }
            },
            options) {}

  /// Does what the function would.
  Result operator()(const Variables& inputs) const {
    if constexpr (std::same_as<Result, Variable>) {
      return std::move(call(inputs)[0]);
    } else {
      return static_cast<Result>(call(inputs));
    }
  }
};

/// A function that does what `function` does, but replays its kernels, fused and in planned memory.
/// `function` takes `const Variables&`, and returns a Variable, `Variables` or nothing.
///
///     auto fast_step = compile([&](const Variables& batch) {
///       optimizer.zero_grad();
///       const Variable loss = cross_entropy(model(batch[0]), batch[1]);
///       loss.backward();
///       optimizer.step();
///       return loss;
///     });
///     const Variable loss = fast_step({images, labels});
///
/// It follows parameters, optimizers, generators and modes by itself. It cannot see a C++ number
/// change, and notices that only at its next check, so pass such a value as an input. Side effects
/// other than on Ember's objects happen only on real runs. See docs/compile.md.
template <std::invocable<const Variables&> Function>
[[nodiscard]] auto compile(Function function, const CompileOptions& options = {}) {
  using Returned = std::remove_cvref_t<std::invoke_result_t<Function&, const Variables&>>;
  using Result = std::conditional_t<std::is_convertible_v<Returned, Variable>, Variable, Returned>;
  static_assert(
      std::is_void_v<Result> || std::same_as<Result, Variable> || std::same_as<Result, Variables>,
      "a compiled function returns a Variable, Variables or nothing");
  return Compiled<Result>(std::move(function), options);
}

}  // namespace ember
