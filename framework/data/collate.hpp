#pragma once

// Samples become a batch. Each function takes a list of samples and, if they are structs, the
// field to collate: `collate(samples, &Sample::label)`.

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "framework/ops/creation.hpp"

namespace ember::data {

/// The options of `collate_padded`.
struct PaddingOptions {
  bool batch_first = true;  ///< [batch, time, ...] rather than [time, batch, ...]
  Scalar padding_value = 0;
};

/// Sequences, each padded at its end to the length of the longest.
struct Padded {
  Variable values;
  Variable lengths;       ///< int64 [batch], on the CPU
  Variable padding_mask;  ///< bool [batch, time], true where there is padding
};

/// Lists of ids end to end, and where each starts: the arguments of an `EmbeddingBag`.
struct Bags {
  Variable ids;
  Variable offsets;
};

}  // namespace ember::data

namespace ember::detail {

[[nodiscard]] Variable stack_samples(const Variables& samples);
[[nodiscard]] data::Padded pad_samples(const Variables& sequences,
                                       const data::PaddingOptions& options);
void append_ids(std::vector<std::int64_t>& ids, const Variable& bag);

/// Integers become int64, which labels and ids must be; bools and floats keep their type.
template <class T>
using Collated =
    std::conditional_t<std::is_floating_point_v<T> || std::is_same_v<T, bool>, T, std::int64_t>;

[[nodiscard]] inline Variable sample_variable(const Variable& sample) { return sample; }
template <class T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] Variable sample_variable(const std::vector<T>& sample) {
  return from_values(std::vector<Collated<T>>(sample.begin(), sample.end()));
}

template <class Sample, class Field>
[[nodiscard]] Variables sample_variables(const std::vector<Sample>& samples, const Field& field) {
  Variables variables;
  variables.reserve(samples.size());
  for (const Sample& sample : samples)
    variables.push_back(sample_variable(std::invoke(field, sample)));
  return variables;
}

}  // namespace ember::detail

namespace ember::data {

/// What a `DataLoader` does by default:
/// - numbers become a 1-D Variable, and integers int64;
/// - Variables, or vectors of numbers, are stacked along a new first dimension;
/// - strings become a vector of strings;
/// - pairs, tuples and arrays become a tuple of their collated elements.
template <class Sample, class Field = std::identity>
[[nodiscard]] auto collate(const std::vector<Sample>& samples, const Field& field = {}) {
  using T = std::remove_cvref_t<std::invoke_result_t<const Field&, const Sample&>>;
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    std::vector<detail::Collated<T>> numbers;
    numbers.reserve(samples.size());
    for (const Sample& sample : samples)
      numbers.push_back(static_cast<detail::Collated<T>>(std::invoke(field, sample)));
    return from_values(numbers);
  } else if constexpr (std::is_same_v<T, std::string>) {
    std::vector<std::string> strings;
    strings.reserve(samples.size());
    for (const Sample& sample : samples) strings.push_back(std::invoke(field, sample));
    return strings;
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    const auto element = [&]<std::size_t I>(std::integral_constant<std::size_t, I>) {
      return data::collate(
          samples, [&](const Sample& sample) { return std::get<I>(std::invoke(field, sample)); });
    };
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return std::make_tuple(element(std::integral_constant<std::size_t, I>())...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    static_assert(
        requires(const T& value) { detail::sample_variable(value); },
        "Samples of this type need a collate function: the DataLoader's third argument");
    return detail::stack_samples(detail::sample_variables(samples, field));
  }
}

/// Pads vectors of numbers, or Variables [time, ...] that agree in all but their first extent.
template <class Sample, class Field>
[[nodiscard]] Padded collate_padded(const std::vector<Sample>& samples, const Field& field,
                                    const PaddingOptions& options = {})
  requires std::invocable<const Field&, const Sample&>
{
  return detail::pad_samples(detail::sample_variables(samples, field), options);
}
/// The same for samples that are the sequences themselves.
template <class Sample>
[[nodiscard]] Padded collate_padded(const std::vector<Sample>& samples,
                                    const PaddingOptions& options = {}) {
  return data::collate_padded(samples, std::identity(), options);
}

/// Joins vectors of integers, or 1-D Variables of them. A list may be empty.
template <class Sample, class Field = std::identity>
[[nodiscard]] Bags collate_bags(const std::vector<Sample>& samples, const Field& field = {}) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> offsets;
  for (const Sample& sample : samples) {
    offsets.push_back(static_cast<std::int64_t>(ids.size()));
    const auto& bag = std::invoke(field, sample);
    if constexpr (std::is_same_v<decltype(bag), const Variable&>) {
      detail::append_ids(ids, bag);
    } else {
      static_assert(std::is_integral_v<std::remove_cvref_t<decltype(*bag.begin())>>);
      ids.insert(ids.end(), bag.begin(), bag.end());
    }
  }
  return {from_values(ids), from_values(offsets)};
}

}  // namespace ember::data
