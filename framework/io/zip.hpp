#pragma once

// As much of the zip format as npz needs: stored and deflated members, of any size.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "framework/io/file.hpp"

namespace ember::detail {

struct ZipMember {
  std::string name;
  bool is_deflated = false;
  std::uint32_t crc = 0;
  std::int64_t size = 0;
  std::int64_t packed_size = 0;
  std::int64_t header_offset = 0;
  std::int64_t data_offset = 0;
};

/// The members, which are checked to lie inside the file and apart from each other.
[[nodiscard]] std::vector<ZipMember> read_zip_directory(const InputFile& file);

/// Reads a member from its start to its end.
class ZipReader {
 public:
  /// A member that claims to expand greatly is first made to prove it, so that callers may allocate
  /// on the word of its size.
  ZipReader(const InputFile& file, const ZipMember& member);
  ~ZipReader();

  /// The next bytes, which must lie within the member's size.
  void read(std::byte* into, std::int64_t count);
  /// After the last byte: checks that the member ends there, and its checksum.
  void finish();

 private:
  class Inflater;

  const InputFile& file_;
  const ZipMember& member_;
  std::unique_ptr<Inflater> inflater_;
  std::int64_t position_ = 0;
  std::uint32_t crc_ = 0;
};

/// Writes an archive, which appears at `commit`.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  /// A member made of these pieces.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces, bool deflate);
  void commit();

 private:
  AtomicFile file_;
  std::vector<ZipMember> members_;
};

namespace zip {

// The signatures of the format's records.
inline constexpr std::string_view local_header = "PK\3\4";
inline constexpr std::string_view directory_entry = "PK\1\2";
inline constexpr std::string_view end_record = "PK\5\6";
inline constexpr std::string_view end_record_64 = "PK\6\6";
inline constexpr std::string_view locator_64 = "PK\6\7";

/// In a 32-bit field, it says that the number is in the extra field of 64-bit ones.
inline constexpr std::int64_t see_extra = 0xFFFF'FFFF;
inline constexpr int extra_64 = 1;
inline constexpr int deflate_method = 8;
/// zlib counts in 32 bits.
inline constexpr std::int64_t largest_piece = 1 << 30;

}  // namespace zip
}  // namespace ember::detail
