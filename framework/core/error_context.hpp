#pragma once

#include <new>
#include <stdexcept>

#include "framework/core/fail.hpp"

namespace ember::detail {

/// Calls `make`. Shapes and allocators do not know which operation they serve, so this puts its
/// name before their errors. It costs nothing until one is thrown.
template <class Make>
auto with_error_context(const char* operation, Make make) {
  try {
    return make();
  } catch (const Error& error) {
    fail("{}: {}", operation, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", operation);
  } catch (const std::length_error&) {
    fail("{}: out of memory", operation);
  }
}

}  // namespace ember::detail
