#pragma once

#include <string_view>

#include "framework/io/detail/left_out.hpp"
#include "framework/io/pytorch/rebuild.hpp"
#include "framework/io/state_dict.hpp"

namespace ember::detail {

/// The tensors in the pickle of a PyTorch file, each under the dotted path that leads to it.
[[nodiscard]] StateDict flatten_pickle(std::string_view bytes, StorageReader read,
                                       LeftOut& left_out);

}  // namespace ember::detail
