#include "framework/data/text_file.hpp"

#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "framework/core/fail.hpp"
#include "framework/data/tables/large_text.hpp"
#include "framework/data/tables/messages.hpp"
#include "framework/data/tables/text_reader.hpp"
#include "framework/io/detail/recognize.hpp"
#include "framework/io/detail/text.hpp"

namespace ember::detail {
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

/// How many bytes at its start are ASCII.
std::size_t ascii_prefix(std::string_view bytes) {
  std::size_t at = 0;
  for (std::uint64_t word = 0; at + sizeof word <= bytes.size(); at += sizeof word) {
    std::memcpy(&word, &bytes[at], sizeof word);
    if ((word & 0x8080808080808080) != 0) break;
  }
  while (at < bytes.size() && (bytes[at] & 0x80) == 0) ++at;
  return at;
}

/// Takes the first `size` bytes off the text, without a copy of them.
std::string take_front(std::string& text, std::size_t size) {
  std::string front = std::exchange(text, text.substr(size));
  front.resize(size);
  return front;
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

}  // namespace

TextReader::TextReader(const char* operation, const std::string& path, const std::string& encoding,
                       std::size_t piece)
    : operation_(operation), path_(path), file_(operation, path), piece_(piece) {
  if (!encoding.empty()) convert_from(encoding);
  is_settled_ = !encoding.empty();
}

std::string TextReader::next() {
  while (!has_ended_) {
    decode(read_bytes());
    // The last line is held back, since its end may go on as "\r\n" does.
    const std::size_t last = text_.find_last_not_of("\r\n");
    const std::size_t whole = last == std::string::npos ? 0 : text_.find_last_of("\r\n", last) + 1;
    std::string lines = take_front(text_, has_ended_ ? text_.size() : whole);
    if (lines.ends_with('\x1A') || lines.find('\r') != std::string::npos ||
        lines.find(utf8_mark) != std::string::npos) {
      lines = tidied(lines);
    }
    if (!has_ended_) line_ += std::ranges::count(lines, '\n');
    if (!lines.empty()) return lines;
  }
  return {};
}

/// Up to a line end, so that no UTF-8 sequence is cut in two.
std::string TextReader::read_bytes() {
  constexpr std::size_t step = 1 << 16;
  const std::size_t wanted = std::max(piece_, 2 * bytes_.size());
  // Growing in steps would touch the memory twice.
  if (struct stat status = {};
      is_at_start_ && stat(path_.c_str(), &status) == 0 && S_ISREG(status.st_mode))
    reserve_in_huge_pages(bytes_, std::min<std::size_t>(wanted, status.st_size) + step);
  do {
    const std::size_t have = bytes_.size();
    bytes_.resize(have + step);
    bytes_.resize(have + file_.fill(&bytes_[have], step));
    has_ended_ = bytes_.size() < have + step;
    // Anything else would be taken for text in an unknown encoding.
    if (const std::string_view format = is_at_start_ ? binary_format_of(bytes_) : "";
        !format.empty()) {
      fail("{} is not text, but {}", path_, format);
    }
    is_at_start_ = false;
  } while (!has_ended_ && bytes_.size() < wanted);
  return take_front(bytes_, has_ended_ ? bytes_.size() : bytes_.find_last_of("\r\n") + 1);
}

void TextReader::decode(std::string bytes) {
  if (!is_settled_) detect(bytes);
  if (converter_) bytes = converted(bytes);
  if (const std::size_t zero = bytes.find('\0'); zero != std::string::npos)
    refuse_after(std::string_view(bytes).substr(0, zero),
                 "a zero byte shows that this is not text");
  text_ = text_.empty() ? std::move(bytes) : std::move(text_) + bytes;
}

/// ASCII shows no encoding. Each piece that shows one must show the same.
void TextReader::detect(std::string_view bytes) {
  const std::string found = encoding_of(bytes);
  const std::size_t ascii = ascii_prefix(bytes);
  if (found == encoding_ || (found == "UTF-8" && ascii == bytes.size())) return;
  const bool is_wide = found != "UTF-8" && found != "Windows-1252";
  if (!encoding_.empty() || (is_wide && !text_.empty())) {
    refuse_after(bytes.substr(0, ascii),
                 "this looks like " + found +
                     ", unlike the lines before: the file is damaged, or mixes encodings");
  }
  encoding_ = found;
  if (found != "UTF-8") convert_from(found);
  is_settled_ = is_wide;
}

void TextReader::convert_from(const std::string& encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    fail("{}: this system does not know the encoding \"{}\"", operation_, encoding);
  converter_ = {opened, iconv_close};
  encoding_ = encoding;
}

std::string TextReader::converted(std::string& bytes) {
  std::string text;
  char* in = bytes.data();
  std::size_t in_left = bytes.size();
  for (bool flushed = false; !flushed && (in_left > 0 || has_ended_);) {
    std::array<char, 1 << 14> buffer;
    char* out = buffer.data();
    std::size_t out_left = buffer.size();
    flushed = in_left == 0;  // some encodings hold a letter back, in case an accent follows
    const std::size_t result =
        iconv(converter_.get(), flushed ? nullptr : &in, &in_left, &out, &out_left);
    const int stop = result == static_cast<std::size_t>(-1) ? errno : E2BIG;
    text.append(buffer.data(), out);
    if (stop == EINVAL && !has_ended_) break;  // the next piece has the rest of the character
    if (stop != E2BIG)
      refuse_after(text,
                   "this is not " + encoding_ + ": the file is damaged, or has another encoding");
  }
  bytes_.insert(0, in, in_left);
  return text;
}

std::string TextReader::encoding_of(std::string_view bytes) const {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail("{} is a workbook or an archive, not text. Save the sheet as CSV, or unpack it.", path_);
  if (std::string wide = wide_encoding(bytes); !wide.empty()) return wide;

  std::size_t sequences = 0;
  std::size_t strays = 0;
  std::size_t first_stray = 0;
  for (std::size_t at = ascii_prefix(bytes); at < bytes.size();
       at += ascii_prefix(bytes.substr(at))) {
    const std::size_t length = first_character(bytes.substr(at)).size;
    if (length > 1) ++sequences;
    if (length == 0 && strays++ == 0) first_stray = at;
    at += std::max<std::size_t>(length, 1);
  }
  if (strays == 0) return "UTF-8";
  // Windows-1252 forms a UTF-8 sequence only by rare chance.
  if (sequences >= strays || bytes.starts_with(utf8_mark)) {
    refuse_after(bytes.substr(0, first_stray),
                 "this is not UTF-8, though the rest is: the file is damaged, or mixes encodings");
  }
  if (!looks_western(bytes)) {
    refuse_after(bytes.substr(0, first_stray),
                 "this is neither Unicode nor Windows-1252. Name the encoding, or save the file "
                 "as UTF-8.");
  }
  return "Windows-1252";
}

void TextReader::refuse_after(std::string_view before, std::string_view cause) const {
  fail("{}, line {}: {}", path_,
       line_ + std::ranges::count(tidied(text_ + std::string(before)), '\n'), cause);
}

}  // namespace ember::detail

namespace ember::data {

std::string read_text(const std::string& path, const TextOptions& options) {
  return detail::within_memory(path, [&] {
    return detail::TextReader("read_text", path, options.encoding, SIZE_MAX).next();
  });
}

}  // namespace ember::data
