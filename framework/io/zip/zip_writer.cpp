// Every archive has 64-bit sizes, so that one of 5 GB takes the same path as the smallest.
// It is written front to back, one member at a time, so it can go into a pipe. libzip needs to
// seek, and takes all members at once.

#define ZLIB_CONST
#include <zlib.h>

#include <memory>
#include <utility>

#include "framework/io/zip/zip.hpp"

namespace ember::detail {
namespace {

struct ZipMember {
  std::string name;
  bool is_deflated = false;
  std::uint32_t crc = 0;
  std::int64_t size = 0;
  std::int64_t packed_size = 0;
  std::int64_t header_offset = 0;
};

/// In a 32-bit field, it says that the number is in the extra field of 64-bit ones.
constexpr std::int64_t see_extra = 0xFFFF'FFFF;
constexpr std::int64_t extra_64 = 1;
constexpr std::int64_t version_64 = 45;
constexpr std::int64_t utf8_names = 1 << 11;
constexpr std::int64_t longest_name = 0xFFFF;
/// 1 January 1980 stands for the time, so that equal tensors give equal files.
constexpr std::int64_t first_day = 0x21;

/// Numbers, each with the count of its bytes.
std::string fields(std::initializer_list<std::pair<std::int64_t, std::size_t>> numbers) {
  std::string bytes;
  for (const auto& [number, size] : numbers) append_little_endian(bytes, number, size);
  return bytes;
}

/// What a member's own header and its entry in the directory have in common.
std::string description(const ZipMember& member, std::string_view extra) {
  return fields({{version_64, 2},
                 {utf8_names, 2},
                 {member.is_deflated ? Z_DEFLATED : 0, 2},
                 {0, 2},
                 {first_day, 2},
                 {member.crc, 4},
                 {see_extra, 4},
                 {see_extra, 4},
                 {std::ssize(member.name), 2},
                 {std::ssize(extra), 2}});
}

std::string local_header(const ZipMember& member) {
  const std::string extra =
      fields({{extra_64, 2}, {16, 2}, {member.size, 8}, {member.packed_size, 8}});
  return std::string(zip_local_header) + description(member, extra) + member.name + extra;
}

std::string directory_entry(const ZipMember& member) {
  const std::string extra = fields({{extra_64, 2},
                                    {24, 2},
                                    {member.size, 8},
                                    {member.packed_size, 8},
                                    {member.header_offset, 8}});
  // After the description come a comment's size, a disk and attributes, all zero, and the offset.
  return "PK\1\2" + fields({{version_64, 2}}) + description(member, extra) +
         fields({{0, 2}, {0, 2}, {0, 6}, {see_extra, 4}}) + member.name + extra;
}

std::string end_records(std::int64_t count, std::int64_t size, std::int64_t offset) {
  if (count == 0) return std::string(zip_end_record) + std::string(18, '\0');  // as NumPy expects
  return "PK\6\6" + fields({{44, 8}, {version_64, 2}, {version_64, 2}, {0, 8}}) +
         fields({{count, 8}, {count, 8}, {size, 8}, {offset, 8}}) + "PK\6\7" +
         fields({{0, 4}, {offset + size, 8}, {1, 4}}) + std::string(zip_end_record) +
         fields({{0, 4}, {0xFFFF, 2}, {0xFFFF, 2}, {see_extra, 4}, {see_extra, 4}, {0, 2}});
}

std::string deflated(std::initializer_list<std::string_view> pieces) {
  constexpr int memory_level = 8;
  z_stream stream = {};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, memory_level,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    fail("there is no memory to compress it");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end_at_last(&stream, deflateEnd);
  std::string packed;
  std::string buffer(1 << 16, '\0');
  const auto feed = [&](std::string_view bytes, int flush) {
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = bytes.size();
    do {
      stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
      stream.avail_out = buffer.size();
      deflate(&stream, flush);
      packed.append(buffer, 0, buffer.size() - stream.avail_out);
    } while (stream.avail_out == 0);
  };
  for (const std::string_view piece : pieces) {
    for (std::size_t at = 0; at < piece.size(); at += zlib_piece)
      feed(piece.substr(at, zlib_piece), Z_NO_FLUSH);
  }
  feed({}, Z_FINISH);
  return packed;
}

}  // namespace

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> pieces,
                    bool deflate) {
  check_utf8(name);
  if (std::ssize(name) > longest_name || name.find('\0') != std::string::npos)
    fail("the name {} has a null character, or more than {} bytes", in_quotes(name), longest_name);
  ZipMember member{.name = name, .is_deflated = deflate, .header_offset = file_.size()};
  for (const std::string_view piece : pieces) {
    member.crc = crc32_of(piece, member.crc);
    member.size += std::ssize(piece);
  }
  if (deflate) {
    const std::string packed = deflated(pieces);
    member.packed_size = std::ssize(packed);
    file_.write(local_header(member));
    file_.write(packed);
  } else {
    member.packed_size = member.size;
    file_.write(local_header(member));
    for (const std::string_view piece : pieces) file_.write(piece);
  }
  directory_ += directory_entry(member);
  ++count_;
}

void ZipWriter::commit() {
  file_.write(directory_ + end_records(count_, std::ssize(directory_), file_.size()));
  file_.commit();
}

}  // namespace ember::detail
