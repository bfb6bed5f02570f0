#pragma once

// For sources only: public headers stay free of fmt.

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "framework/core/error.hpp"

namespace ember {
namespace detail {

/// Ember's own types are shown through their `to_string`.
template <class T>
auto shown(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(value);
  } else {
    return to_string(value);
  }
}

[[noreturn]] void throw_error(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_shown(std::string_view pattern, Args... args) {
  throw_error(pattern, fmt::make_format_args(args...));
}

/// Calls the `WarningHandler`, unless it has heard of `cause`. There must be few different causes.
void warn_once(const std::string& cause, const std::string& message);
/// Calls it in any case.
void warn(const std::string& message);

}  // namespace detail

/// Throws an `Error`, with each `{}` of the pattern replaced by the next argument.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view pattern, const Args&... args) {
  detail::throw_shown(pattern, detail::shown(args)...);
}

}  // namespace ember
