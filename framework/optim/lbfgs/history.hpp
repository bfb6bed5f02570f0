#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "framework/autograd/variable.hpp"

namespace ember::detail {

/// The last moves of the parameters, as one vector, and what each did to the gradient. They define
/// L-BFGS's estimate of the inverse Hessian.
class CurvatureHistory {
 public:
  using Saved = std::map<std::string, Tensor, std::less<>>;

  /// It takes the dtype and device of the vector `like`.
  CurvatureHistory(const Saved& saved, std::int64_t capacity, const Variable& like);
  [[nodiscard]] Saved saved() const;
  /// The keys of a saved history that has `count` of them.
  [[nodiscard]] static std::vector<std::string> keys(std::size_t count);

  /// Learns from the gradient after the last move, and returns the quasi-Newton direction there.
  [[nodiscard]] Variable direction_at(const Variable& gradient);
  /// The move from that point.
  void set_move(Variable move) { last_move_ = std::move(move); }

 private:
  struct Pair {
    Variable move;     ///< s
    Variable change;   ///< y
    Variable product;  ///< of the two; 0-d, so that a GPU need not be waited for
  };

  void add(Pair pair);

  std::int64_t capacity_;
  std::deque<Pair> pairs_;  ///< the oldest first
  Variable last_gradient_;
  Variable last_move_;
};

}  // namespace ember::detail
