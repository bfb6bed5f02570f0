#pragma once

#include <ember.hpp>

#include <cstdint>
#include <string>

namespace example {

/// The red, green and blue bytes [3, height, width] of a JPEG or PNG file, upright as the camera
/// noted it. What is transparent becomes white.
[[nodiscard]] ember::Variable read_picture(const std::string& path);

/// Floats from 0 to 1, scaled so that the shorter side has this length. Of a picture that is over
/// four times as long as wide, only the middle is kept.
[[nodiscard]] ember::Variable resized(ember::Variable picture, std::int64_t shorter_side);

}  // namespace example
