#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "framework/core/random.hpp"
#include "framework/testing/gradcheck.hpp"

namespace ember::detail {

using Numbers = std::vector<double>;

/// A function to check, and its inputs.
struct Subject {
  VariablesFunction function;
  NamedVariables inputs;
  NamedVariables parameters;  ///< the function reaches these and the buffers by itself
  Variables buffers;
  std::vector<std::string> output_names = {};  ///< by default their numbers
};

/// The part of a vector of Numbers that stands for one Variable.
struct Part {
  std::string name;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// A function of Variables as a function from Numbers to Numbers. Its unknowns are the places in
/// memory behind the Variables that require a gradient, so elements that share one move together.
/// When it dies, the parameters, the buffers and the default generator are as it found them.
class Probe {
 public:
  /// One call of the function.
  struct Call {
    Variables leaves;   ///< one per source
    Variables outputs;  ///< dense, and undefined in place of those that are no floats
    Numbers values;     ///< the elements of all outputs
  };

  /// The subject must outlive the probe.
  explicit Probe(const Subject& subject);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe();

  /// The unknowns as they were given.
  [[nodiscard]] const Numbers& point() const { return point_; }
  /// An unknown that several Variables share belongs to the first.
  [[nodiscard]] const std::vector<Part>& input_parts() const { return parts_; }
  [[nodiscard]] std::vector<Part> output_parts(const Call& call) const;

  /// A later call may spoil the tape of an earlier one.
  [[nodiscard]] Call call(const Numbers& point);

  struct Gradient {
    Numbers values;        ///< one per unknown
    bool reached = false;  ///< whether backward came to any source
  };
  /// The gradient of the outputs' weighted sum. An output whose weights are all 0 is left out.
  [[nodiscard]] Gradient backward(const Call& call, const Numbers& weights,
                                  bool create_graph = false) const;

  /// The places of one entry of the Jacobian.
  [[nodiscard]] GradcheckReport::Entry entry(const Call& call, std::int64_t output,
                                             std::int64_t unknown) const;

 private:
  /// A copy of some storage, and the unknown at each of its places, or -1.
  struct Memory {
    Tensor original;
    Tensor saved;
    bool varies = false;
    bool in_place = false;  ///< the function sees `original`, not a copy
    std::vector<std::int64_t> unknowns = {};
  };

  /// A Variable that the function reads.
  struct Source {
    Variable variable;
    Variable grad;  ///< as it was
    std::size_t memory = 0;
    std::vector<std::int64_t> unknowns = {};  ///< one per stored element, if it varies
  };

  void add(const std::string& name, const Variable& variable, bool in_place);
  [[nodiscard]] std::size_t memory_for(const Variable& variable, bool in_place);
  [[nodiscard]] std::size_t source_of(const Variable& variable) const;
  [[nodiscard]] Variables leaves_at(const Numbers& point) const;

  const Subject& subject_;
  std::vector<Memory> memories_;
  std::vector<Source> sources_;
  std::vector<Part> parts_;  ///< one per source
  Numbers point_;
  RandomState generator_ = default_generator().state();
  std::vector<RandomState> draws_;
};

}  // namespace ember::detail
