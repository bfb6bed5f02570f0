#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace example {

struct LabelledPicture {
  std::string path;
  std::int64_t label;
};

/// The pictures in a folder that has one subfolder for each class.
struct PictureFolder {
  std::vector<std::string> classes;  ///< sorted
  std::vector<LabelledPicture> training;
  std::vector<LabelledPicture> held_out;
};

/// Holds out one in every `test_every` of each class, or none for 0. Each file is decoded once, so
/// that none fails during training: those that do are left out with a note, and hidden ones
/// without.
[[nodiscard]] PictureFolder read_picture_folder(const std::string& folder, std::int64_t test_every);

}  // namespace example
