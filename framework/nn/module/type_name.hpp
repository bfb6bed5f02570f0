#pragma once

#include <string>

#include "framework/nn/module.hpp"

namespace ember::detail {

/// The class's name without its scopes. `Conv<2>` reads "Conv2d", as its alias does.
[[nodiscard]] std::string type_name(const nn::Module& module);

}  // namespace ember::detail
