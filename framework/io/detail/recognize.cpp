#include "framework/io/detail/recognize.hpp"

#include <algorithm>
#include <array>

namespace ember::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view zip_magic = "PK\3\4";

struct Magic {
  std::string_view bytes;
  std::string_view meaning;
  bool rules_out_text = false;
};

constexpr std::array<Magic, 15> known{{
    {"\x93NUMPY", "an npy file, which load_npy reads", true},
    {zip_magic, "a zip archive; if it is an npz file, load_npz reads it"},
    {"\x1F\x8B", "compressed with gzip; unpack it first", true},
    {"\x89HDF", "an HDF5 file", true},
    {"\xFD\x37zXZ", "compressed with xz; unpack it first", true},
    {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first", true},
    {"BZh91AY&SY", "compressed with bzip2; unpack it first", true},
    {"PAR1\x15", "a Parquet file; pandas can save it as CSV", true},
    {"ARROW1\0"sv, "an Arrow (Feather) file; pandas can save it as CSV", true},
    {"\xFF\xFF\xFF\xFF", "an Arrow stream; pyarrow can save it as CSV", true},
    {"SQLite format 3\0"sv, "an SQLite database", true},
    {"GGUF", "a GGUF file"},
    {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"},
    {"<!", "a web page, as a failed download leaves"},
    {"<html", "a web page, as a failed download leaves"},
}};

std::string start_of(const InputFile& file) {
  return file.bytes(0, std::min<std::int64_t>(file.size(), 512), "its start");
}

bool is_pickled(std::string_view start) {
  constexpr std::size_t name_length_at = 26;
  constexpr std::size_t name_at = 30;
  if (start.starts_with(zip_magic) && start.size() > name_at) {
    const std::string_view first =
        start.substr(name_at, little_endian(start.substr(name_length_at), 2));
    return first.ends_with("/data.pkl") || first.ends_with("/data/0");
  }
  return start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

std::string python_string(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += letter;
  }
  return literal + '"';
}

/// A name for the converted file that never is the pickle's own.
std::string converted_path(std::string_view path) {
  for (const std::string_view extension : {".pt"sv, ".pth"sv, ".bin"sv, ".ckpt"sv}) {
    if (path.ends_with(extension))
      return fmt::format("{}.safetensors", path.substr(0, path.size() - extension.size()));
  }
  return fmt::format("{}.safetensors", path);
}

}  // namespace

bool starts_as_safetensors(const InputFile& file) {
  const std::string start = start_of(file);
  return start.size() > 8 && start[8] == '{' && little_endian(start, 8) <= UINT32_MAX;
}

std::string_view binary_format_of(std::string_view start) {
  for (const Magic& magic : known)
    if (magic.rules_out_text && start.starts_with(magic.bytes)) return magic.meaning;
  return {};
}

void refuse_if_pickled(const InputFile& file) {
  if (!is_pickled(start_of(file))) return;
  // The clone unties tied weights, which safetensors refuses.
  fail(
      "it is a Python pickle, as torch.save writes, and only Python can read those. If it holds a "
      "state_dict, this line of Python converts it for load_safetensors:\n"
      "  import torch, safetensors.torch as st; st.save_file({{k: v.contiguous().clone() for k, v "
      "in torch.load({}, map_location=\"cpu\", weights_only=True).items()}}, {})",
      python_string(file.path()), python_string(converted_path(file.path())));
}

void refuse_format(const InputFile& file, std::string_view expected) {
  if (starts_as_safetensors(file))
    fail("it is no {} file, but a safetensors file, which load_safetensors reads", expected);
  refuse_if_pickled(file);
  const std::string start = start_of(file);
  for (const Magic& magic : known) {
    if (start.starts_with(magic.bytes)) fail("it is no {} file, but {}", expected, magic.meaning);
  }
  constexpr std::int64_t shortest_header = 10;
  if (file.size() < shortest_header)
    fail("it is truncated, or no {} file: it has only {} bytes", expected, file.size());
  std::string shown;
  for (const char byte : start.substr(0, shortest_header))
    shown += fmt::format(" {:02x}", static_cast<unsigned char>(byte));
  fail("it is no {} file: it starts with the bytes{}", expected, shown);
}

}  // namespace ember::detail
