#pragma once

#include <cstdio>

#include "framework/nn/module.hpp"

namespace example {

/// Prints a hash of a model's weights. One seed gives the same with any number of threads.
void print_fingerprint(const ember::nn::Module& model, std::FILE* stream = stderr);

}  // namespace example
