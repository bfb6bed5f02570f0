#include "picture_folder.hpp"

#include <cstdio>
#include <filesystem>
#include <set>

#include "picture.hpp"

namespace example {
namespace {

namespace fs = std::filesystem;
using ember::Error;

/// Sorted, and without what file managers and archivers leave behind.
std::set<fs::path> entries_of(const fs::path& folder) {
  std::set<fs::path> entries;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "Thumbs.db") entries.insert(path);
  }
  return entries;
}

void collect_pictures(const fs::path& folder, std::vector<std::string>& pictures) {
  for (const fs::path& path : entries_of(folder)) {
    try {
      if (fs::is_directory(fs::symlink_status(path))) {
        collect_pictures(path, pictures);
      } else if (std::error_code ignored; fs::is_regular_file(path, ignored)) {
        static_cast<void>(read_picture(path));
        pictures.push_back(path);
      } else {
        throw Error(path.string() + ": it is no file");
      }
    } catch (const Error& error) {
      std::fprintf(stderr, "left out %s\n", error.what());
    }
  }
}

}  // namespace

PictureFolder read_picture_folder(const std::string& folder, std::int64_t test_every) {
  if (!fs::is_directory(folder)) throw Error(folder + " is no folder");
  PictureFolder found;
  for (const fs::path& path : entries_of(folder)) {
    std::vector<std::string> pictures;
    if (std::error_code ignored; fs::is_directory(path, ignored)) collect_pictures(path, pictures);
    if (pictures.empty()) {
      std::fprintf(stderr, "left out %s: it is no folder with pictures\n", path.c_str());
      continue;
    }
    for (std::int64_t i = 0; i < std::ssize(pictures); ++i) {
      const bool held = test_every > 0 && (i + 1) % test_every == 0;
      (held ? found.held_out : found.training).push_back({pictures[i], std::ssize(found.classes)});
    }
    found.classes.push_back(path.filename());
  }
  if (found.classes.size() < 2)
    throw Error(folder + ": expected a subfolder of pictures for each of two or more classes");
  return found;
}

}  // namespace example
