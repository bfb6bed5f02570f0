#pragma once

// Checks of backward against central differences, for any test framework:
//
//     CHECK(gradcheck([](const Variables& in) { return softmax(in[0] * in[1], 1); }, {x, y}));

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>

#include "framework/nn/module.hpp"

namespace ember {

/// A derivative matches if it is within `atol + rtol * |numeric|`, plus a bounded allowance for the
/// rounding of the outputs.
struct GradcheckOptions {
  double eps = 1e-6;  ///< the step, which grows in proportion for elements beyond 1000
  double atol = 1e-8;
  double rtol = 1e-5;
  double nondet_tol = 0;  ///< by how much a repeated forward or backward may differ
  /// Compare random projections of the Jacobian, at a cost that does not grow with its size.
  bool fast_mode = false;
  std::uint64_t seed = 0;  ///< of the check's own random numbers
};

/// What a check found. It converts to bool and prints.
struct [[nodiscard]] GradcheckReport {
  /// How the check ended.
  enum class Outcome : std::uint8_t {
    passed,
    wrong,         ///< backward disagrees with the differences, or with itself
    inconclusive,  ///< nothing could be compared; the message says what to change
  };

  /// One entry of the Jacobian.
  struct Entry {
    std::string input;  ///< such as "input 0" or "parameter head.weight"
    Dims input_element;
    std::string output;
    Dims output_element;
    double analytic = 0;
    double numeric = 0;
  };

  Outcome outcome = Outcome::inconclusive;
  std::string message;
  std::optional<Entry> worst = {};  ///< of the entries that were found to differ

  [[nodiscard]] bool passed() const { return outcome == Outcome::passed; }
  explicit operator bool() const { return passed(); }
};

/// Prints its message.
std::ostream& operator<<(std::ostream& stream, const GradcheckReport& report);

/// Any function from `const Variables&` to a Variable or to Variables.
class VariablesFunction {
 public:
  template <std::invocable<const Variables&> Function>
  VariablesFunction(Function function)
      : function_([function = std::move(function)](const Variables& inputs) mutable {
          return Variables{function(inputs)};
        }) {}

  [[nodiscard]] Variables operator()(const Variables& inputs) const { return function_(inputs); }

 private:
  std::function<Variables(const Variables&)> function_;
};

/// Checks the gradients of the float outputs with respect to each input that requires one, which
/// must be float64. The function gets copies of the inputs, with their strides, and the same random
/// draws on every call.
GradcheckReport gradcheck(const VariablesFunction& function, const Variables& inputs,
                          const GradcheckOptions& options = {});
/// The same for the parameters too, of a module that the function uses. Its parameters and buffers
/// are left as they were.
GradcheckReport gradcheck(const VariablesFunction& function, const nn::Module& module,
                          const Variables& inputs, const GradcheckOptions& options = {});

/// Checks second derivatives: the gradients as a function of the inputs and the upstream gradients.
/// Those of `create_graph` must also equal those of a plain backward.
GradcheckReport gradgradcheck(const VariablesFunction& function, const Variables& inputs,
                              const GradcheckOptions& options = {});
/// The same for a module's parameters too.
GradcheckReport gradgradcheck(const VariablesFunction& function, const nn::Module& module,
                              const Variables& inputs, const GradcheckOptions& options = {});

}  // namespace ember
