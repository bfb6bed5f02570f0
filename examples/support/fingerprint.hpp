#pragma once

#include <cstdint>
#include <cstdio>

#include "framework/nn/module.hpp"

namespace example {

/// A hash of a model's weights. One seed gives the same with any number of threads.
[[nodiscard]] std::uint64_t fingerprint_of(const ember::nn::Module& model);

/// Prints that hash.
void print_fingerprint(const ember::nn::Module& model, std::FILE* stream = stderr);

}  // namespace example
