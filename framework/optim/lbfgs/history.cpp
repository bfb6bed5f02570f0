#include "framework/optim/lbfgs/history.hpp"

#include <fmt/core.h>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/ops/arithmetic.hpp"

namespace ember::detail {
namespace {

/// A pair with less curvature could make the estimate indefinite.
constexpr double least_curvature = 1e-10;

}  // namespace

std::vector<std::string> CurvatureHistory::keys(std::size_t count) {
  if (count == 0) return {};
  std::vector<std::string> names{"prev_move", "prev_flat_grad"};
  for (std::size_t pair = 0; names.size() < count; ++pair) {
    names.push_back(fmt::format("old_stps_{}", pair));
    names.push_back(fmt::format("old_dirs_{}", pair));
  }
  return names;
}

CurvatureHistory::CurvatureHistory(const Saved& saved, std::int64_t capacity, const Variable& like)
    : capacity_(capacity) {
  Variables vectors;
  for (const std::string& key : keys(saved.size()))
    vectors.push_back(Variable(saved.at(key)).to(like.device()).to(like.dtype()));
  if (vectors.empty()) return;
  last_move_ = vectors[0];
  last_gradient_ = vectors[1];
  for (std::size_t i = 2; i < vectors.size(); i += 2)
    add({vectors[i], vectors[i + 1], (vectors[i] * vectors[i + 1]).sum()});
}

auto CurvatureHistory::saved() const -> Saved {
  if (!last_move_.defined()) return {};
  Variables vectors{last_move_, last_gradient_};
  for (const Pair& pair : pairs_) vectors.insert(vectors.end(), {pair.move, pair.change});
  Saved named;
  for (const std::string& key : keys(vectors.size())) {
    const Variable& next = vectors[named.size()];
    named.emplace(key, value_of(next).tensor);
  }
  return named;
}

void CurvatureHistory::add(Pair pair) {
  pairs_.push_back(std::move(pair));
  if (std::ssize(pairs_) > capacity_) pairs_.pop_front();
}

Variable CurvatureHistory::direction_at(const Variable& gradient) {
  if (last_move_.defined()) {
    const Variable change = gradient - last_gradient_;
    const Variable product = (last_move_ * change).sum();
    if (read_scalar(value_of(product).tensor).to<double>() > least_curvature)
      add({last_move_, change, product});
  }
  last_gradient_ = gradient;

  // The two-loop recursion.
  Variable direction = -gradient;
  if (pairs_.empty()) return direction;
  Variables weights(pairs_.size());
  for (std::size_t i = pairs_.size(); i-- > 0;) {
    const auto& [move, change, product] = pairs_[i];
    weights[i] = (move * direction).sum() / product;
    direction -= weights[i] * change;
  }
  direction *= pairs_.back().product / square(pairs_.back().change).sum();
  for (std::size_t i = 0; i < pairs_.size(); ++i) {
    const auto& [move, change, product] = pairs_[i];
    direction += (weights[i] - (change * direction).sum() / product) * move;
  }
  return direction;
}

}  // namespace ember::detail
