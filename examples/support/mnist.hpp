#pragma once

#include <string>

#include "framework/autograd/variable.hpp"

namespace example::mnist {

/// Where Debian's dataset-fashion-mnist puts the files.
inline constexpr const char* default_folder = "/usr/share/datasets/fashion-mnist";

struct Images {
  ember::Variable pixels;  ///< float32 [count, 1, 28, 28], from 0 to 1
  ember::Variable labels;  ///< int64 [count]
};

/// The "train" or "t10k" part of Fashion-MNIST or MNIST. If it is missing, the error says how to
/// get it.
[[nodiscard]] Images read(const std::string& folder, const std::string& part);

}  // namespace example::mnist
