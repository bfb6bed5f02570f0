#include "files.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "framework/core/error.hpp"

namespace example {

namespace fs = std::filesystem;
using ember::Error;

namespace {

void check_can_write_in(const fs::path& folder) {
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0)
    throw Error(folder.string() + " is no folder that you can write to");
}

}  // namespace

std::string read_file(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw Error(path + " is a folder, not a file");
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot open " + path + ": " + std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::string& path, std::string_view bytes) {
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) throw Error("cannot write " + path + ": " + std::strerror(errno));
  fs::rename(partial, path);
}

void make_folder(const std::string& path) {
  std::error_code ignored;
  fs::create_directories(path, ignored);
  check_can_write_in(path);
}

void make_model_folder(const std::string& path, bool force) {
  make_folder(path);
  if (force) return;
  const auto refuse_existing = [&](const char* name) {
    if (fs::exists(fs::path(path) / name))
      throw Error(path + " already has a " + name + "; name another folder, or give --force");
  };
  for (const char* name : {"config.json", "generation_config.json", "model.safetensors"})
    refuse_existing(name);
  for (const char* name : tokenizer_files) refuse_existing(name);
}

void check_can_save(const std::string& path) {
  if (path.empty()) throw Error("expected the name of a file to save to, but it is empty");
  if (fs::is_directory(path)) throw Error(path + " is a folder, not a file");
  check_can_write_in(fs::absolute(path).parent_path());
}

}  // namespace example
