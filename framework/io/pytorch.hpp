#pragma once

#include <string>

#include "framework/io/state_dict.hpp"

namespace ember::io {

/// The tensors that `torch.save` wrote, in its format since PyTorch 1.6. The keys of nested
/// dictionaries and the positions in lists are joined by dots, other plain values are left out, and
/// a lone tensor has the key "". Nothing in the file is run: a class or function that tensors do
/// not need is refused by name. A tensor of a kind that Ember lacks is left out with a warning.
[[nodiscard]] StateDict load_pytorch(const std::string& path, const LoadOptions& options = {});

}  // namespace ember::io
