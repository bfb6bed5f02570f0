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

struct AsAlias {};

/// The state of one of Ember's own data sets. It copies as a value does, but whoever holds an alias
/// keeps it alive, and sees what is assigned to it.
template <class T>
class SharedState {
 public:
  explicit SharedState(T value) : value_(std::make_shared<T>(std::move(value))) {}
  SharedState(const SharedState& other, AsAlias /*tag*/) : value_(other.value_) {}
  SharedState(const SharedState& other) : SharedState(*other.value_) {}
  SharedState& operator=(const SharedState& other) {
    if (this != &other) *value_ = *other.value_;
    return *this;
  }
  ~SharedState() = default;

  const T& operator*() const { return *value_; }
  const T* operator->() const { return value_.get(); }

 private:
  std::shared_ptr<T> value_;
};

/// Reaches the private `alias_of` of Ember's own data sets. A derived type counts as the user's.
struct AliasAccess {
  template <class T>
  static auto of(const T& object)
      -> std::enable_if_t<std::same_as<decltype(T::alias_of(object)), std::shared_ptr<const T>>,
                          std::shared_ptr<const T>> {
    return T::alias_of(object);
  }
};

/// Takes ownership of a temporary. It shares a named data set of Ember's, and refers to any other.
template <class T>
[[nodiscard]] std::shared_ptr<const std::remove_cvref_t<T>> hold(T&& object) {
  using Object = std::remove_cvref_t<T>;
  if constexpr (!std::is_lvalue_reference_v<T>) {
    return std::make_shared<const Object>(std::forward<T>(object));
  } else if constexpr (requires { AliasAccess::of(object); }) {
    return AliasAccess::of(object);
  } else {
    return {std::shared_ptr<void>(), std::addressof(object)};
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
  explicit TensorDataset(const Variable& first, const More&... more)
      : tensors_(Rows{first, more...}) {
    detail::check_rows(*tensors_);
  }

  [[nodiscard]] std::int64_t size() const { return (*tensors_)[0].size(0); }
  /// Views of one row.
  [[nodiscard]] Rows operator[](std::int64_t index) const {
    Rows rows;
    for (std::size_t i = 0; i < N; ++i) rows[i] = (*tensors_)[i][index];
    return rows;
  }
  /// Copies of several rows.
  [[nodiscard]] Rows batch(Indices indices) const {
    Rows rows;
    for (std::size_t i = 0; i < N; ++i) rows[i] = detail::rows_at((*tensors_)[i], indices);
    return rows;
  }

 private:
  friend detail::AliasAccess;

  [[nodiscard]] static std::shared_ptr<const TensorDataset> alias_of(const TensorDataset& other) {
    return std::shared_ptr<const TensorDataset>(new TensorDataset(other, detail::AsAlias()));
  }

  TensorDataset(const TensorDataset& other, detail::AsAlias tag) : tensors_(other.tensors_, tag) {}

  detail::SharedState<Rows> tensors_;
};

template <class... Tensors>
TensorDataset(const Variable&, const Tensors&...) -> TensorDataset<1 + sizeof...(Tensors)>;

/// Some samples of another data set, which it holds as a `DataLoader` does.
template <Dataset D>
class Subset {
 public:
  template <class Whole>
    requires std::same_as<std::remove_cvref_t<Whole>, D>
  Subset(Whole&& whole, std::vector<std::int64_t> indices)
      : Subset(detail::hold(std::forward<Whole>(whole)), std::move(indices)) {}
  Subset(std::shared_ptr<const D> whole, std::vector<std::int64_t> indices)
      : state_({std::move(whole),
                std::make_shared<const std::vector<std::int64_t>>(std::move(indices))}) {
    detail::check_indices("Subset", *state_->indices,
                          static_cast<std::int64_t>(state_->whole->size()));
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(indices()); }
  [[nodiscard]] decltype(auto) operator[](std::int64_t index) const {
    return (*state_->whole)[in_whole(index)];
  }
  [[nodiscard]] auto batch(Indices indices) const
    requires BatchDataset<D>
  {
    std::vector<std::int64_t> picks;
    for (const std::int64_t index : indices) picks.push_back(in_whole(index));
    return state_->whole->batch(picks);
  }
  /// Its samples' indices in the whole data set.
  [[nodiscard]] const std::vector<std::int64_t>& indices() const& { return *state_->indices; }
  [[nodiscard]] std::vector<std::int64_t> indices() && { return indices(); }

 private:
  friend detail::AliasAccess;

  struct State {
    std::shared_ptr<const D> whole;
    std::shared_ptr<const std::vector<std::int64_t>> indices;
  };

  [[nodiscard]] static std::shared_ptr<const Subset> alias_of(const Subset& other) {
    return std::shared_ptr<const Subset>(new Subset(other.state_, detail::AsAlias()));
  }

  Subset(const detail::SharedState<State>& state, detail::AsAlias tag) : state_(state, tag) {}

  [[nodiscard]] std::int64_t in_whole(std::int64_t index) const {
    detail::check_indices("Subset", {&index, 1}, size());
    return indices()[index];
  }

  detail::SharedState<State> state_;
};

template <Dataset Whole>
Subset(Whole&&, std::vector<std::int64_t>) -> Subset<std::remove_cvref_t<Whole>>;

/// Splits the samples at random. The lengths are fractions that add up to 1, or counts that add up
/// to the size: `const auto parts = random_split(dataset, {0.9, 0.1});`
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
