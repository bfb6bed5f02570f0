#include <zlib.h>

#include <algorithm>

#include "framework/io/zip.hpp"

namespace ember::detail {

class ZipReader::Inflater {
 public:
  Inflater(const InputFile& file, const ZipMember& member) : file_(file), member_(member) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) fail("there is no memory to unpack it");
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void read(std::byte* into, std::int64_t count) {
    if (fill(into, count) < count)
      fail("it unpacks to {} bytes, but claims {}", stream_.total_out, member_.size);
  }

  void expect_end() {
    if (std::byte more{}; fill(&more, 1) > 0)
      fail("it unpacks to more than the {} bytes that it claims", member_.size);
  }

  /// Unpacks the whole member, and keeps nothing.
  void skip() {
    std::vector<std::byte> scratch(buffer_bytes);
    for (std::int64_t left = member_.size; left > 0; left -= buffer_bytes)
      read(scratch.data(), std::min(left, buffer_bytes));
  }

 private:
  static constexpr std::int64_t buffer_bytes = 1 << 18;

  /// Gives fewer than `count` bytes only at the end of the stream.
  std::int64_t fill(std::byte* into, std::int64_t count) {
    std::int64_t filled = 0;
    while (filled < count && !has_ended_) {
      if (stream_.avail_in == 0) refill();
      const std::int64_t room = std::min(count - filled, zip::largest_piece);
      stream_.next_out = reinterpret_cast<Bytef*>(into + filled);
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      has_ended_ = status == Z_STREAM_END;
      if (status != Z_OK && !has_ended_) {
        fail("its compressed data is damaged: {}",
             stream_.msg != nullptr ? stream_.msg : "it ends early");
      }
      filled += room - stream_.avail_out;
    }
    return filled;
  }

  void refill() {
    const std::int64_t count = std::min(member_.packed_size - consumed_, buffer_bytes);
    input_ = file_.bytes(member_.data_offset + consumed_, count, "its compressed data");
    consumed_ += count;
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = count;
  }

  const InputFile& file_;
  const ZipMember& member_;
  z_stream stream_ = {};
  std::string input_;
  std::int64_t consumed_ = 0;
  bool has_ended_ = false;
};

ZipReader::ZipReader(const InputFile& file, const ZipMember& member)
    : file_(file), member_(member) {
  if (!member.is_deflated) return;
  constexpr std::int64_t trusted_ratio = 4;
  if (member.size / trusted_ratio > member.packed_size) Inflater(file, member).skip();
  inflater_ = std::make_unique<Inflater>(file, member);
}

ZipReader::~ZipReader() = default;

void ZipReader::read(std::byte* into, std::int64_t count) {
  if (inflater_) {
    inflater_->read(into, count);
  } else {
    file_.read(member_.data_offset + position_, count, into);
  }
  position_ += count;
  crc_ = crc32_of({reinterpret_cast<const char*>(into), static_cast<std::size_t>(count)}, crc_);
}

void ZipReader::finish() {
  if (inflater_) inflater_->expect_end();
  if (crc_ != member_.crc) fail("it is damaged: its bytes do not match its checksum");
}

}  // namespace ember::detail
