#pragma once

// Networks that classify pictures, with the names that timm's weights have.

#include <ember.hpp>

#include <cstdint>

namespace example {

/// Both take [batch, 3, height, width], and give [batch, classes]. Their last layers are named
/// "fc" and "classifier".
[[nodiscard]] ember::nn::Sequential resnet18(std::int64_t classes);
[[nodiscard]] ember::nn::Sequential mobilenet_v2(std::int64_t classes);

}  // namespace example
