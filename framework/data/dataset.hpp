#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/ops/random.hpp"

namespace ember::data {

/// Anything with `size()` and `[index]`, such as a `std::vector`. A loader's workers read it from
/// several threads at once.
template <class D>
concept Dataset = requires(const std::remove_cvref_t<D>& dataset, std::int64_t index) {
  { dataset.size() } -> std::integral;
  dataset[index];
};

/// Positions in a data set.
using Indices = std::span<const std::int64_t>;

/// A data set that makes a whole batch faster than its samples could be collated.
template <class D>
concept BatchDataset = Dataset<D> && requires(const std::remove_cvref_t<D>& dataset,
                                              Indices indices) { dataset.batch(indices); };

}  // namespace ember::data

namespace ember::detail {

/// Refers to a named object, and takes over a temporary.
template <class T>
[[nodiscard]] std::shared_ptr<const std::remove_cvref_t<T>> hold(T&& object) {
  if constexpr (std::is_lvalue_reference_v<T>) {
    return {std::shared_ptr<void>(), std::addressof(object)};
  } else {
    return std::make_shared<const std::remove_cvref_t<T>>(std::forward<T>(object));
  }
}

void check_rows(std::span<const Variable> tensors);
[[nodiscard]] Variable rows_at(const Variable& tensor, data::Indices indices);
void check_indices(const char* operation, data::Indices indices, std::int64_t size);
[[nodiscard]] std::vector<std::vector<std::int64_t>> split_indices(
    std::int64_t size, const std::vector<double>& lengths, const SampleOptions& options);

}  // namespace ember::detail

namespace ember::data {

/// The rows of Variables that agree in their first extent. A sample, like a batch, is an array with
/// one Variable for each: `for (const auto& [x, y] : DataLoader(TensorDataset(xs, ys)))`.
template <std::size_t N>
class TensorDataset {
 public:
  using Rows = std::array<Variable, N>;

  template <std::convertible_to<Variable>... More>
  explicit TensorDataset(const Variable& first, const More&... more) : tensors_{first, more...} {
    detail::check_rows(tensors_);
  }

  [[nodiscard]] std::int64_t size() const { return tensors_[0].size(0); }
  /// Views of one row.
  [[nodiscard]] Rows operator[](std::int64_t index) const {
    Rows rows;
    for (std::size_t i = 0; i < N; ++i) rows[i] = tensors_[i][index];
    return rows;
  }
  /// Copies of several rows.
  [[nodiscard]] Rows batch(Indices indices) const {
    Rows rows;
    for (std::size_t i = 0; i < N; ++i) rows[i] = detail::rows_at(tensors_[i], indices);
    return rows;
  }

 private:
  Rows tensors_;
};

template <class... Tensors>
TensorDataset(const Variable&, const Tensors&...) -> TensorDataset<1 + sizeof...(Tensors)>;

/// Some samples of another data set. It refers to a named one, and takes over a temporary.
template <Dataset D>
class Subset {
 public:
  template <class Whole>
    requires std::same_as<std::remove_cvref_t<Whole>, D>
  Subset(Whole&& whole, std::vector<std::int64_t> indices)
      : Subset(detail::hold(std::forward<Whole>(whole)), std::move(indices)) {}
  Subset(std::shared_ptr<const D> whole, std::vector<std::int64_t> indices)
      : whole_(std::move(whole)), indices_(std::move(indices)) {
    detail::check_indices("Subset", indices_, static_cast<std::int64_t>(whole_->size()));
  }

  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(indices_.size()); }
  [[nodiscard]] decltype(auto) operator[](std::int64_t index) const {
    return (*whole_)[in_whole(index)];
  }
  [[nodiscard]] auto batch(Indices indices) const
    requires BatchDataset<D>
  {
    std::vector<std::int64_t> picks;
    for (const std::int64_t index : indices) picks.push_back(in_whole(index));
    return whole_->batch(picks);
  }
  /// Where its samples stand in the whole.
  [[nodiscard]] const std::vector<std::int64_t>& indices() const { return indices_; }

 private:
  [[nodiscard]] std::int64_t in_whole(std::int64_t index) const {
    detail::check_indices("Subset", {&index, 1}, size());
    return indices_[index];
  }

  std::shared_ptr<const D> whole_;
  std::vector<std::int64_t> indices_;
};

template <Dataset Whole>
Subset(Whole&&, std::vector<std::int64_t>) -> Subset<std::remove_cvref_t<Whole>>;

/// Deals the samples out at random. The lengths are fractions that add up to 1, or counts that add
/// up to the size: `const auto parts = random_split(dataset, {0.9, 0.1});`
template <Dataset D>
[[nodiscard]] std::vector<Subset<std::remove_cvref_t<D>>> random_split(
    D&& dataset, const std::vector<double>& lengths, const SampleOptions& options = {}) {
  auto dealt = detail::split_indices(static_cast<std::int64_t>(dataset.size()), lengths, options);
  const auto whole = detail::hold(std::forward<D>(dataset));
  std::vector<Subset<std::remove_cvref_t<D>>> parts;
  parts.reserve(dealt.size());
  for (auto& indices : dealt) parts.emplace_back(whole, std::move(indices));
  return parts;
}

}  // namespace ember::data
