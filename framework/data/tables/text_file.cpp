#include "framework/data/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/data/loading/input_stream.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

/// With "\n" for "\r\n" and "\r", and without the marks that joining files leaves at line starts.
std::string tidied(std::string_view text) {
  if (text.ends_with('\x1A')) text.remove_suffix(1);  // DOS's end of file
  std::string tidy;
  tidy.reserve(text.size());
  while (!text.empty()) {
    while (text.starts_with(utf8_mark)) text.remove_prefix(utf8_mark.size());
    const auto line = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    tidy.append(text.begin(), line);
    text = {line, text.end()};
    if (text.empty()) break;
    tidy += '\n';
    // Python's csv module writes "\r\r\n" to a Windows file that was opened as text.
    text.remove_prefix(text.starts_with("\r\r\n") ? 3 : text.starts_with("\r\n") ? 2 : 1);
  }
  return tidy;
}

/// Throws an error about the line that follows the text `before`.
[[noreturn]] void refuse_after(std::string_view before, const std::string& path,
                               std::string_view cause) {
  fail("{}, line {}: {}", path, std::ranges::count(tidied(before), '\n') + 1, cause);
}

std::string bytes_of(const std::string& path) {
  constexpr std::size_t piece = 1 << 16;
  detail::InputStream file("read_text", path);
  std::string bytes;
  for (std::size_t have = 0; have == bytes.size(); have += piece) {
    bytes.resize(have + piece);
    bytes.resize(have + file.fill(&bytes[have], piece));
  }
  return bytes;
}

std::string converted(std::string& bytes, const std::string& encoding, const std::string& path) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    fail("read_text: this system does not know the encoding \"{}\"", encoding);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);

  std::string text;
  char* in = bytes.data();
  std::size_t in_left = bytes.size();
  for (bool flushed = false; !flushed;) {
    std::array<char, 1 << 14> buffer;
    char* out = buffer.data();
    std::size_t out_left = buffer.size();
    flushed = in_left == 0;  // some encodings hold a letter back, in case an accent follows
    const bool stopped = iconv(opened, flushed ? nullptr : &in, &in_left, &out, &out_left) ==
                             static_cast<std::size_t>(-1) &&
                         errno != E2BIG;
    text.append(buffer.data(), out);
    if (stopped) {
      refuse_after(text, path,
                   "this is not " + encoding + ": the file is damaged, or has another encoding");
    }
  }
  return text;
}

/// UTF-16 or UTF-32, by a byte-order mark or by the zeros that pad ASCII; else empty.
std::string wide_encoding(std::string_view bytes) {
  for (const auto& [mark, name] : {std::pair{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                   {"\xFF\xFE"sv, "UTF-16LE"},
                                   {"\xFE\xFF"sv, "UTF-16BE"}}) {
    if (bytes.starts_with(mark)) return name;
  }
  bytes = bytes.substr(0, 4096);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == '\0' ? 1 : 0;
  if (zeros[1] > 4 * zeros[0] + bytes.size() / 32 + 1) return "UTF-16LE";
  if (zeros[0] > 4 * zeros[1] + bytes.size() / 32 + 1) return "UTF-16BE";
  return "";
}

/// Western text has its accented letters among plain ones, where other scripts have whole words
/// of high bytes.
bool looks_western(std::string_view bytes) {
  std::size_t high = 0;
  std::size_t in_long_runs = 0;
  std::size_t run = 0;
  for (const char byte : bytes) {
    run = (byte & 0x80) != 0 ? run + 1 : 0;
    high += run > 0 ? 1 : 0;
    in_long_runs += run == 4 ? 4 : run > 4 ? 1 : 0;
  }
  return in_long_runs * 4 <= high;
}

std::string encoding_of(std::string_view bytes, const std::string& path) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail("{} is a workbook or an archive, not text. Save the sheet as CSV, or unpack it.", path);
  if (std::string wide = wide_encoding(bytes); !wide.empty()) return wide;

  std::size_t sequences = 0;
  std::size_t strays = 0;
  std::size_t first_stray = 0;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t length = detail::first_character(bytes.substr(at)).size;
    if (length > 1) ++sequences;
    if (length == 0 && strays++ == 0) first_stray = at;
    at += std::max<std::size_t>(length, 1);
  }
  if (strays == 0) return "UTF-8";
  // Windows-1252 forms a UTF-8 sequence only by rare chance.
  if (sequences >= strays || bytes.starts_with(utf8_mark)) {
    refuse_after(bytes.substr(0, first_stray), path,
                 "this is not UTF-8, though the rest is: the file is damaged, or mixes encodings");
  }
  if (!looks_western(bytes)) {
    refuse_after(bytes.substr(0, first_stray), path,
                 "this is neither Unicode nor Windows-1252. Name the encoding, or save the file "
                 "as UTF-8.");
  }
  return "Windows-1252";
}

}  // namespace

std::string read_text(const std::string& path, const TextOptions& options) {
  std::string text = bytes_of(path);
  const std::string encoding =
      options.encoding.empty() ? encoding_of(text, path) : options.encoding;
  if (encoding != "UTF-8" || !options.encoding.empty()) text = converted(text, encoding, path);
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos)
    refuse_after(std::string_view(text).substr(0, zero), path,
                 "a zero byte shows that this is not text");
  return tidied(text);
}

}  // namespace ember::data
