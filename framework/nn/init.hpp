#pragma once

// Initialisers. Each fills a float Variable in place, off the tape.

#include "framework/autograd/variable.hpp"
#include "framework/core/random.hpp"

namespace ember::nn::init {

/// Uniform in [low, high).
void uniform_(const Variable& x, double low = 0, double high = 1,
              Generator& generator = default_generator());
/// Normal.
void normal_(const Variable& x, double mean = 0, double stddev = 1,
             Generator& generator = default_generator());

}  // namespace ember::nn::init
