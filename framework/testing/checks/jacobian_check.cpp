#include "framework/testing/checks/jacobian_check.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "framework/core/fail.hpp"
#include "framework/core/function_ref.hpp"
#include "framework/ops/random.hpp"
#include "framework/testing/checks/elements.hpp"

namespace ember::detail {
namespace {

using Outcome = GradcheckReport::Outcome;
using Finding = std::optional<GradcheckReport>;

constexpr std::int64_t most_entries = 100'000'000;
constexpr int projections = 2;
/// The error of an output, relative to the largest of its elements.
constexpr double output_rounding = 16 * std::numeric_limits<double>::epsilon();

template <class... Args>
GradcheckReport report(Outcome outcome, fmt::format_string<Args...> pattern, Args&&... args) {
  return {outcome, fmt::format(pattern, std::forward<Args>(args)...)};
}

double dot(const Numbers& a, const Numbers& b) {
  // A NaN counts only where it has a weight, so that it can be traced to its place.
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                            [](double x, double weight) { return weight == 0 ? 0 : x * weight; });
}

double largest(std::span<const double> values) {
  double found = 0;
  for (const double value : values) found = std::max(found, std::abs(value));
  return found;
}

std::span<const double> within(const Numbers& values, const Part& part) {
  return std::span(values).subspan(part.begin, part.end - part.begin);
}

/// With zeros outside the part.
Numbers only(const Numbers& values, const Part& part) {
  Numbers kept(values.size());
  std::ranges::copy(within(values, part), kept.begin() + part.begin);
  return kept;
}

Numbers unit(std::int64_t size, std::int64_t position) {
  Numbers values(size);
  values[position] = 1;
  return values;
}

/// Infinite for a NaN, which is thus the worst of errors.
double distance(double a, double b) {
  return std::isnan(a - b) ? std::numeric_limits<double>::infinity() : std::abs(a - b);
}

/// The position in `part` that bisection leads to, by always taking the half with the larger error.
std::int64_t bisect(Part part, FunctionRef<double(const Part&)> error) {
  while (part.end - part.begin > 1) {
    const std::int64_t middle = std::midpoint(part.begin, part.end);
    const Part low{{}, part.begin, middle};
    const Part high{{}, middle, part.end};
    part = error(low) >= error(high) ? low : high;
  }
  return part.begin;
}

class Check {
 public:
  Check(const Subject& subject, const GradcheckOptions& options)
      : options_(options),
        probe_(subject),
        generator_(options.seed),
        centre_(probe_.call(probe_.point())),
        outputs_(probe_.output_parts(centre_)),
        rows_(std::ssize(centre_.values)),
        columns_(std::ssize(probe_.point())) {}

  GradcheckReport jacobian(Order order) {
    if (Finding found = unfit_outputs()) return *found;
    const Numbers weights = random_weights(rows_, generator_);
    const Probe::Gradient gradient = probe_.backward(centre_, weights);
    if (Finding found = unsteady_backward(weights, gradient)) return *found;
    if (Finding found = options_.fast_mode ? Finding() : compare_entries()) return *found;
    // The full mode needs these too: weights of 0 and 1 hide a rule that is not linear in them.
    for (int round = 0; round < projections; ++round) {
      if (Finding found = compare_projections()) return *found;
    }
    if (!gradient.reached && order == Order::first) return disconnected();
    return report(Outcome::passed, "{} of the {} by {} Jacobian agree with central differences",
                  options_.fast_mode ? "random projections" : "all entries", rows_, columns_);
  }

  GradcheckReport recorded_backward() {
    if (Finding found = unfit_outputs()) return *found;
    const Numbers weights = random_weights(rows_, generator_);
    const Probe::Gradient plain = probe_.backward(centre_, weights);
    if (!plain.reached) return disconnected();
    const Numbers recorded = probe_.backward(centre_, weights, true).values;
    for (std::int64_t column = 0; column < columns_; ++column) {
      const double expected = plain.values[column];
      if (distance(recorded[column], expected) <= allowed(expected) + options_.nondet_tol) continue;
      return report(Outcome::wrong,
                    "the gradient of {} is {:.9g} with create_graph, but {:.9g} without",
                    input_place(column), recorded[column], expected);
    }
    return {Outcome::passed, "create_graph leaves the gradients as they are"};
  }

 private:
  /// Central differences along one direction.
  struct DirectionalDerivative {
    Numbers direction;  ///< as rounding left it
    Numbers change;     ///< of each output element
    Numbers curvature;  ///< the forward less the backward difference
  };

  DirectionalDerivative derivative_along(Numbers direction) {
    Numbers ahead = probe_.point();
    Numbers behind = ahead;
    for (std::int64_t i = 0; i < columns_; ++i) {
      if (direction[i] == 0) continue;
      const double step = std::isfinite(ahead[i]) ? options_.eps * direction[i] *
                                                        std::max(1.0, std::abs(ahead[i]) / 1e3)
                                                  : 0;
      ahead[i] += step;
      behind[i] -= step;
      direction[i] = step == 0 ? 0 : (ahead[i] - behind[i]) / (2 * options_.eps);
    }
    const Numbers high = values_at(ahead);
    const Numbers low = values_at(behind);
    DirectionalDerivative found{std::move(direction), Numbers(rows_), Numbers(rows_)};
    for (std::int64_t i = 0; i < rows_; ++i) {
      found.change[i] = (high[i] - low[i]) / (2 * options_.eps);
      found.curvature[i] = (high[i] - 2 * centre_.values[i] + low[i]) / options_.eps;
    }
    return found;
  }

  /// The derivatives by one unknown. They are 0 where it is infinite, and cannot move.
  DirectionalDerivative column_at(std::int64_t column) {
    DirectionalDerivative found = derivative_along(unit(columns_, column));
    if (const double length = found.direction[column]; length != 0) {
      for (double& change : found.change) change /= length;
    }
    return found;
  }

  Numbers values_at(const Numbers& point) {
    Numbers values = probe_.call(point).values;
    if (std::ssize(values) != rows_) {
      fail("gradcheck: the outputs have {} elements, but {} after a step of {}", rows_,
           values.size(), options_.eps);
    }
    return values;
  }

  /// A new tape, which no step has touched.
  void recentre() { centre_ = probe_.call(probe_.point()); }

  [[nodiscard]] double allowed(double numeric) const {
    return options_.atol + options_.rtol * std::abs(numeric);
  }

  /// What rounding may add to the derivative of an output's element.
  [[nodiscard]] double rounding(const Part& output) const {
    return output_rounding * largest(within(centre_.values, output)) / options_.eps;
  }

  /// Rounding excuses only so much, or a large offset would let any gradient pass.
  [[nodiscard]] double excused(double rounding, double typical) const {
    return std::min(rounding, 100 * options_.atol + 10 * options_.rtol * typical);
  }

  [[nodiscard]] std::string input_place(std::int64_t column) const {
    const GradcheckReport::Entry entry = probe_.entry(centre_, 0, column);
    return fmt::format("{} at {}", entry.input, to_string(entry.input_element));
  }

  [[nodiscard]] std::string output_place(std::int64_t row) const {
    const GradcheckReport::Entry entry = probe_.entry(centre_, row, 0);
    return fmt::format("{} at {}", entry.output, to_string(entry.output_element));
  }

  static GradcheckReport disconnected() {
    return {Outcome::inconclusive,
            "no output depends on an input that requires a gradient; compute the outputs from the "
            "Variables that the function is given, not from captured ones"};
  }

  Finding unfit_outputs() {
    if (std::ranges::none_of(probe_.point(), [](double x) { return std::isfinite(x); })) {
      return report(Outcome::inconclusive,
                    "no input has a finite element that requires a gradient; make one with "
                    "{{.dtype = DType::float64, .requires_grad = true}}");
    }
    if (rows_ == 0) return report(Outcome::inconclusive, "no output has a float element");
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Variable& output = centre_.outputs[i];
      if (!output.defined() || output.dtype() == DType::float64 || !output.requires_grad())
        continue;
      return report(Outcome::inconclusive,
                    "{} is {}, whose rounding would swamp the differences; compute it in float64",
                    outputs_[i].name, to_string(output.dtype()));
    }
    const Numbers first = centre_.values;
    const Numbers second = values_at(probe_.point());
    for (std::int64_t row = 0; row < rows_; ++row) {
      if (!std::isfinite(first[row])) {
        return report(Outcome::inconclusive, "{} is {}; choose inputs that give finite outputs",
                      output_place(row), first[row]);
      }
      if (distance(first[row], second[row]) > options_.nondet_tol) {
        return report(Outcome::inconclusive,
                      "{} is {}, but {} when the function is called again; keep its state fixed",
                      output_place(row), first[row], second[row]);
      }
    }
    recentre();
    return {};
  }

  [[nodiscard]] Finding unsteady_backward(const Numbers& weights,
                                          const Probe::Gradient& first) const {
    const Numbers second = probe_.backward(centre_, weights).values;
    for (std::int64_t column = 0; column < columns_; ++column) {
      const double value = first.values[column];
      if (!std::isfinite(value))
        return report(Outcome::wrong, "the gradient of {} is {}", input_place(column), value);
      if (distance(value, second[column]) > options_.nondet_tol) {
        return report(Outcome::wrong, "the gradient of {} is {}, but {} when backward is repeated",
                      input_place(column), value, second[column]);
      }
    }
    return {};
  }

  Finding compare_entries() {
    if (rows_ > most_entries / columns_) {
      fail("gradcheck: a Jacobian of {} by {} is too large to hold; give {{.fast_mode = true}}",
           rows_, columns_);
    }
    std::vector<Numbers> analytic;
    Numbers slack;
    for (const Part& output : outputs_) {
      const double noise = rounding(output);
      for (std::int64_t row = output.begin; row < output.end; ++row) {
        analytic.push_back(probe_.backward(centre_, unit(rows_, row)).values);
        slack.push_back(excused(noise, largest(analytic.back())));
      }
    }

    std::int64_t mismatches = 0;
    double worst_excess = 0;
    std::pair<std::int64_t, std::int64_t> worst;
    for (std::int64_t column = 0; column < columns_; ++column) {
      if (!std::isfinite(probe_.point()[column])) continue;
      const Numbers numeric = column_at(column).change;
      for (std::int64_t row = 0; row < rows_; ++row) {
        const double excess =
            distance(analytic[row][column], numeric[row]) -
            (std::isfinite(numeric[row]) ? allowed(numeric[row]) + slack[row] : 0);
        if (excess > 0) ++mismatches;
        if (excess > worst_excess) {
          worst_excess = excess;
          worst = {row, column};
        }
      }
    }
    if (mismatches == 0) return {};
    return explain(worst.first, worst.second,
                   fmt::format("{} of {} derivatives differ; the worst is that", mismatches,
                               rows_ * columns_));
  }

  /// Each input and each output on its own, so that a large one does not hide a small one. Then all
  /// outputs together, which is another path through a rule with several results.
  Finding compare_projections() {
    std::vector<Part> groups = outputs_;
    std::erase_if(groups, [](const Part& output) { return output.begin == output.end; });
    if (groups.size() > 1) groups.push_back({"all outputs", 0, rows_});
    const Numbers weights = random_weights(rows_, generator_);
    std::vector<Numbers> gradients;
    gradients.reserve(groups.size());
    recentre();
    for (const Part& group : groups)
      gradients.push_back(probe_.backward(centre_, only(weights, group)).values);

    const Numbers directions = random_weights(columns_, generator_);
    for (const Part& input : probe_.input_parts()) {
      if (input.begin == input.end) continue;
      // A step of about eps in all seldom crosses a kink, however many elements move.
      Numbers direction = only(directions, input);
      for (double& value : direction) value /= std::sqrt(input.end - input.begin);
      const DirectionalDerivative along = derivative_along(direction);
      for (std::size_t i = 0; i < groups.size(); ++i) {
        const Numbers own = only(weights, groups[i]);
        const double analytic = dot(gradients[i], along.direction);
        const double numeric = dot(along.change, own);
        const double noise = rounding(groups[i]) * std::sqrt(groups[i].end - groups[i].begin);
        const double slack = excused(noise, largest(within(gradients[i], input)));
        if (std::isfinite(numeric) && distance(analytic, numeric) <= allowed(numeric) + slack)
          continue;
        return trace({input, direction, groups[i], own, gradients[i]},
                     fmt::format("a random projection of {} by {} is {:.9g} from backward, but "
                                 "{:.9g} from differences; halving leads to the derivative",
                                 groups[i].name, input.name, analytic, numeric));
      }
    }
    return {};
  }

  struct Projection {
    const Part& input;
    const Numbers& direction;
    const Part& output;
    const Numbers& weights;
    const Numbers& gradient;
  };

  /// Finds an entry behind a projection that differs.
  GradcheckReport trace(const Projection& failed, const std::string& opening) {
    const std::int64_t column = bisect(failed.input, [&](const Part& half) {
      const DirectionalDerivative along = derivative_along(only(failed.direction, half));
      return distance(dot(failed.gradient, along.direction), dot(along.change, failed.weights));
    });
    const Numbers numeric = column_at(column).change;
    recentre();
    const std::int64_t row = bisect(failed.output, [&](const Part& half) {
      const Numbers weights = only(failed.weights, half);
      return distance(probe_.backward(centre_, weights).values[column], dot(numeric, weights));
    });
    return explain(row, column, opening);
  }

  GradcheckReport explain(std::int64_t row, std::int64_t column, const std::string& opening) {
    const DirectionalDerivative along = column_at(column);
    recentre();
    GradcheckReport::Entry entry = probe_.entry(centre_, row, column);
    entry.analytic = probe_.backward(centre_, unit(rows_, row)).values[column];
    entry.numeric = along.change[row];
    return {Outcome::wrong,
            fmt::format("{} of {} by {}: analytic {:.9g}, numeric {:.9g}{}", opening,
                        output_place(row), input_place(column), entry.analytic, entry.numeric,
                        hint(entry, centre_.values[row], along.curvature[row])),
            entry};
  }

  [[nodiscard]] const char* hint(const GradcheckReport::Entry& entry, double value,
                                 double curvature) const {
    const double error = distance(entry.analytic, entry.numeric);
    if (!std::isfinite(entry.numeric))
      return ". A step leaves the function's domain: move the input, or lower eps";
    if (error <= allowed(entry.numeric))
      return ". These agree, so a rule is not linear in its upstream gradient, or the step "
             "crossed a kink";
    if (error <= output_rounding * std::abs(value) / options_.eps)
      return ". The rounding of so large an output can explain this: raise eps";
    if (std::abs(curvature) >= error)
      return ". The slopes on the two sides differ, as at a kink, a tie or a step in float32: "
             "move the input, and compute in float64 throughout";
    return "";
  }

  const GradcheckOptions& options_;
  Probe probe_;
  Generator generator_;
  Probe::Call centre_;
  std::vector<Part> outputs_;
  std::int64_t rows_;     ///< of the Jacobian: the elements of the outputs
  std::int64_t columns_;  ///< the unknowns
};

}  // namespace

GradcheckReport check_jacobian(const Subject& subject, const GradcheckOptions& options,
                               Order order) {
  return Check(subject, options).jacobian(order);
}

GradcheckReport check_recorded_backward(const Subject& subject, const GradcheckOptions& options) {
  return Check(subject, options).recorded_backward();
}

Numbers random_weights(std::int64_t count, Generator& generator) {
  Numbers weights = elements_of(rand({count}, {.generator = &generator, .dtype = DType::float64}));
  for (double& weight : weights) weight = weight < 0.5 ? 2 * weight - 1.5 : 2 * weight - 0.5;
  return weights;
}

}  // namespace ember::detail
