#include "framework/core/fail.hpp"

namespace ember::detail {

void throw_error(fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(fmt::vformat(pattern, arguments));
}

}  // namespace ember::detail
