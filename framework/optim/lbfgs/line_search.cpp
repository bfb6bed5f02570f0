// The search first lengthens its step until an interval must hold an acceptable point, and then
// narrows that interval. Each trial is the minimum of a cubic through two earlier ones. The
// constants and safeguards are PyTorch's, so that the iterates are too.

#include "framework/optim/lbfgs/line_search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>

namespace ember::detail {
namespace {

constexpr double sufficient_decrease = 1e-4;  // c1
constexpr double curvature = 0.9;             // c2
/// An interval across which no parameter moves this far is not narrowed.
constexpr double narrowest_move = 1e-9;

/// The minimum, within [lowest, highest], of the cubic with the losses and slopes of two points, or
/// the middle if it has none.
double cubic_minimum(const LinePoint& one, const LinePoint& other, double lowest, double highest) {
  const LinePoint& a = one.length <= other.length ? one : other;
  const LinePoint& b = one.length <= other.length ? other : one;
  const double theta = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(theta * theta - a.slope * b.slope);
  const double share = (b.slope + root - theta) / (b.slope - a.slope + 2 * root);
  const double length = b.length - (b.length - a.length) * share;
  return std::isnan(length) ? (lowest + highest) / 2 : std::min(std::max(length, lowest), highest);
}

class WolfeSearcher {
 public:
  WolfeSearcher(const WolfeSearch& search, FunctionRef<LinePoint(double)> evaluate)
      : search_(search), evaluate_(evaluate) {}

  LinePoint bracket() {
    LinePoint last = search_.start;
    LinePoint point = point_at(search_.first_length);
    for (; trials_ < search_.max_trials; ++trials_) {
      if (!falls_enough(point) || (trials_ > 1 && point.loss >= last.loss))
        return zoom({last, point});
      if (is_flat(point)) return point;
      if (point.slope >= 0) return zoom({last, point});
      const double length = cubic_minimum(
          last, point, point.length + 0.01 * (point.length - last.length), 10 * point.length);
      last = std::exchange(point, point_at(length));
    }
    return search_.start.loss <= point.loss ? search_.start : point;
  }

 private:
  using Ends = std::array<LinePoint, 2>;

  /// A loss that is NaN counts as infinite, so that the search backs away from it.
  [[nodiscard]] LinePoint point_at(double length) const {
    LinePoint point = evaluate_(length);
    if (std::isnan(point.loss)) point.loss = std::numeric_limits<double>::infinity();
    return point;
  }

  [[nodiscard]] bool falls_enough(const LinePoint& point) const {
    const LinePoint& start = search_.start;
    return point.loss <= start.loss + sufficient_decrease * point.length * start.slope;
  }

  [[nodiscard]] bool is_flat(const LinePoint& point) const {
    return std::abs(point.slope) <= -curvature * search_.start.slope;
  }

  LinePoint zoom(Ends ends) {
    const auto lower_end = [&]() -> std::size_t { return ends[0].loss <= ends[1].loss ? 0 : 1; };
    std::size_t low = lower_end();
    for (; trials_ < search_.max_trials; ++trials_) {
      if (std::abs(ends[1].length - ends[0].length) * search_.direction_norm < narrowest_move)
        break;
      LinePoint point = point_at(length_between(ends));
      LinePoint& high = ends[1 - low];
      if (!falls_enough(point) || point.loss >= ends[low].loss) {
        high = std::move(point);
        low = lower_end();
        continue;
      }
      if (is_flat(point)) return point;
      if (point.slope * (high.length - ends[low].length) >= 0) high = ends[low];
      ends[low] = std::move(point);
    }
    return ends[low];
  }

  /// A trial within a tenth of an end hardly narrows the interval, so it may not come twice in a
  /// row.
  double length_between(const Ends& ends) {
    const double left = std::min(ends[0].length, ends[1].length);
    const double right = std::max(ends[0].length, ends[1].length);
    const double length = cubic_minimum(ends[0], ends[1], left, right);
    const double margin = 0.1 * (right - left);
    const double gap = std::min(right - length, length - left);
    const bool is_moved = gap < margin && (was_near_end_ || gap <= 0);
    was_near_end_ = gap < margin && !is_moved;
    if (!is_moved) return length;
    return right - length < length - left ? right - margin : left + margin;
  }

  const WolfeSearch& search_;
  FunctionRef<LinePoint(double)> evaluate_;
  std::int64_t trials_ = 0;
  bool was_near_end_ = false;
};

}  // namespace

LinePoint search_strong_wolfe(const WolfeSearch& search, FunctionRef<LinePoint(double)> evaluate) {
  return WolfeSearcher(search, evaluate).bracket();
}

}  // namespace ember::detail
