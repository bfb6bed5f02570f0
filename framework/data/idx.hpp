#pragma once

#include <string>

#include "framework/autograd/variable.hpp"

namespace ember::data {

/// Reads an IDX file, the format of MNIST, gzipped or not. Unsigned bytes give uint8, the signed
/// integers int32, and floats keep their width. A file that is cut short, too long or damaged is
/// refused, and memory is taken only for data that is really there.
[[nodiscard]] Variable read_idx(const std::string& path);

}  // namespace ember::data
