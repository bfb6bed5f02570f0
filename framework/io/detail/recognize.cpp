#include "framework/io/detail/recognize.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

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

bool is_pytorch_archive(std::string_view start) {
  constexpr std::size_t name_length_at = 26;
  constexpr std::size_t name_at = 30;
  if (!start.starts_with(zip_magic) || start.size() <= name_at) return false;
  const std::string_view first =
      start.substr(name_at, little_endian(start.substr(name_length_at), 2));
  return first.ends_with("/data.pkl") || first.ends_with("/data/0");
}

bool is_pickle(std::string_view start) {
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

/// Gives a line of Python that saves `state`, in which `{}` is the file, under a new name.
[[noreturn]] void refuse_with_conversion(const InputFile& file, std::string_view what,
                                         std::string_view state) {
  const std::string converted =
      std::filesystem::path(file.path()).replace_extension().string() + "-converted.pt";
  fail(
      "it is {}. This line of Python converts it for load_pytorch:\n  import torch; torch.save({}, "
      "{})",
      what, fmt::format(fmt::runtime(state), python_string(file.path())), python_string(converted));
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
  const std::string start = start_of(file);
  if (is_pytorch_archive(start)) fail("it is a PyTorch file, which load_pytorch reads");
  if (!is_pickle(start)) return;
  constexpr std::string_view legacy_magic = "\x8A\x0Al\xFC\x9C\x46\xF9 j";
  if (start.find(legacy_magic) == std::string::npos)
    fail("it is a Python pickle that torch.save did not write, and only Python can read those");
  refuse_with_conversion(file, "in the format that torch.save had before PyTorch 1.6",
                         R"(torch.load({}, map_location="cpu", weights_only=True))");
}

void refuse_torchscript(const InputFile& file) {
  refuse_with_conversion(file, "a TorchScript archive, which holds code",
                         R"(torch.jit.load({}, map_location="cpu").state_dict())");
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
