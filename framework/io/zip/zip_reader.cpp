// libzip parses and unpacks, but believes the directory. Its own check of that, ZIP_CHECKCONS, also
// refuses sound archives, such as a padded one. So the few checks that matter are made here.

#include <zip.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "framework/io/zip/zip.hpp"

namespace ember::detail {
namespace {

/// Takes the UTF-8 flag off the directory's entries. With it, libzip refuses an archive for a
/// control character in a name, or a comment in another encoding. Names are read as they are
/// anyway.
void clear_utf8_flags(std::span<char> bytes) {
  constexpr std::string_view entry = "PK\1\2";
  constexpr std::size_t flags = 9;
  const std::string_view text(bytes.data(), bytes.size());
  for (std::size_t at = text.find(entry); at != std::string_view::npos && at + flags < text.size();
       at = text.find(entry, at + 1))
    bytes[at + flags] = static_cast<char>(bytes[at + flags] & ~0x08);
}

}  // namespace

/// An InputFile as a source for libzip.
// NOLINTNEXTLINE(misc-use-internal-linkage): `Contents` holds it, and has external linkage
struct ZipSource {
  const InputFile& file;
  std::int64_t position = 0;
  bool reads_directory = true;
  std::optional<std::int64_t> first_seek = {};
  zip_error_t error = {};
  std::exception_ptr failure = {};  ///< kept, since it cannot be thrown through C

  static zip_int64_t serve(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& self = *static_cast<ZipSource*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&self.error, data, size);
      case ZIP_SOURCE_TELL: return self.position;
      case ZIP_SOURCE_SEEK: return self.seek(data, size);
      case ZIP_SOURCE_READ: return self.read(data, size);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = self.file.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      default: return 0;
    }
  }

  zip_int64_t seek(void* where, zip_uint64_t size) {
    const auto target = zip_source_seek_compute_offset(position, file.size(), where, size, &error);
    if (!first_seek) first_seek = target;
    if (target < 0) return -1;
    position = target;
    return 0;
  }

  zip_int64_t read(void* into, zip_uint64_t size) try {
    const std::int64_t count = std::min<zip_uint64_t>(size, file.size() - position);
    file.read(position, count, into);
    if (reads_directory)
      clear_utf8_flags({static_cast<char*>(into), static_cast<std::size_t>(count)});
    position += count;
    return count;
  } catch (...) {
    failure = std::current_exception();
    zip_error_set(&error, ZIP_ER_READ, 0);
    return -1;
  }

  [[noreturn]] void refuse(std::string_view what, zip_error_t* cause) const {
    if (failure) std::rethrow_exception(failure);
    fail("{}: {}", what, zip_error_strerror(cause));
  }
};

using ZipArchive = std::unique_ptr<zip_t, void (*)(zip_t*)>;
using ZipStream = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

// NOLINTNEXTLINE(misc-use-internal-linkage): `Contents` holds it, and has external linkage
struct ZipEntry {
  std::string name;
  std::uint64_t index = 0;
  std::int64_t size = 0;
  std::int64_t packed_size = 0;
  bool has_checksum = true;
  std::int64_t begin = 0;  ///< of its header; both are 0 for a member without data
  std::int64_t end = 0;
};

namespace {

ZipArchive open_archive(ZipSource& source) {
  zip_error_t error = {};
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> free_message(&error, zip_error_fini);
  zip_source_t* input = zip_source_function_create(ZipSource::serve, &source, &error);
  if (zip_t* archive = zip_open_from_source(input, ZIP_RDONLY, &error))
    return {archive, zip_discard};
  zip_source_free(input);
  if (zip_error_code_zip(&error) == ZIP_ER_NOZIP && !source.failure)
    fail("it is truncated, or the zip directory at its end is damaged");
  source.refuse("its zip directory is damaged", &error);
}

ZipStream open_member(zip_t* archive, const ZipSource& source, std::uint64_t index) {
  ZipStream stream(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!stream) source.refuse("its zip directory is damaged", zip_get_error(archive));
  return stream;
}

ZipEntry checked_entry(zip_t* archive, ZipSource& source, std::uint64_t index, ZeroChecksum zero) {
  zip_stat_t stat = {};
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &stat) != 0)
    source.refuse("its zip directory is damaged", zip_get_error(archive));
  const std::string name = in_quotes(stat.name);
  if (stat.encryption_method != ZIP_EM_NONE) fail("{} is encrypted", name);
  if (stat.comp_method != ZIP_CM_STORE && stat.comp_method != ZIP_CM_DEFLATE)
    fail("{} is compressed with zip method {}, but only deflate is read", name, stat.comp_method);
  if (stat.size > INT64_MAX || (stat.comp_method == ZIP_CM_STORE && stat.size != stat.comp_size))
    fail("{} is stored in {} bytes, but claims {}", name, stat.comp_size, stat.size);
  ZipEntry entry{stat.name, index, static_cast<std::int64_t>(stat.size),
                 static_cast<std::int64_t>(stat.comp_size),
                 stat.crc != 0 || zero == ZeroChecksum::is_checked};
  if (entry.packed_size == 0) return entry;

  // No call of libzip gives the place of a member's header, but opening the member seeks to it.
  source.first_seek.reset();
  open_member(archive, source, index);
  entry.begin = source.first_seek.value_or(-1);
  const std::string header = source.file.bytes(entry.begin, 30, name);
  const std::size_t name_size = little_endian(header.substr(26), 2);
  const std::string rest =
      source.file.bytes(entry.begin + 30, name_size + little_endian(header.substr(28), 2), name);
  // No checksum covers a name. libzip prefers the Unicode one of an extra field, if there is one.
  entry.name = rest.substr(0, name_size);
  if (entry.name != stat.name && rest.find(stat.name, name_size) == std::string::npos)
    fail("its zip directory is damaged: {} has another name in its own header", name);
  const std::int64_t data = entry.begin + std::ssize(header) + std::ssize(rest);
  source.file.check_holds(data, entry.packed_size, name);
  entry.end = data + entry.packed_size;
  return entry;
}

void unpack(zip_t* archive, const ZipSource& source, const ZipEntry& entry,
            FunctionRef<void(ReadBytes)> consume) {
  const ZipStream stream = open_member(archive, source, entry.index);
  zip_error_t* const error = zip_file_get_error(stream.get());
  std::int64_t done = 0;
  const auto read = [&](std::byte* into, std::int64_t count) {
    for (const std::int64_t end = done + count; done < end;) {
      const zip_int64_t got = zip_fread(stream.get(), into, std::min(end - done, zlib_piece));
      if (got <= 0 && (source.failure || zip_error_code_zip(error) == ZIP_ER_ZLIB))
        source.refuse("its compressed data is damaged", error);
      if (got <= 0) fail("it unpacks to {} bytes, but claims {}", done, entry.size);
      into += got;
      done += got;
    }
  };
  consume(read);
  std::vector<std::byte> unread(std::min<std::int64_t>(entry.size - done, 1 << 18));
  while (done < entry.size) read(unread.data(), std::min(entry.size - done, std::ssize(unread)));
  // libzip compares the checksum when a read meets the end.
  std::byte more{};
  const zip_int64_t got = zip_fread(stream.get(), &more, 1);
  if (got > 0) fail("it unpacks to more than the {} bytes that it claims", entry.size);
  if (got == 0) return;
  if (zip_error_code_zip(error) != ZIP_ER_CRC)
    source.refuse("its compressed data is damaged", error);
  if (entry.has_checksum) fail("it is damaged: its bytes do not match its checksum");
}

}  // namespace

struct ZipReader::Contents {
  explicit Contents(const InputFile& file) : source{file}, archive(open_archive(source)) {}

  ZipSource source;
  ZipArchive archive;
  std::vector<ZipEntry> entries;
};

ZipReader::ZipReader(const InputFile& file, ZeroChecksum zero)
    : contents_(std::make_unique<Contents>(file)) {
  auto& [source, archive, entries] = *contents_;
  source.reads_directory = false;
  entries.resize(zip_get_num_entries(archive.get(), 0));
  // The end of a truncated file can look like the end record of an empty archive by chance.
  if (entries.empty() && !file.starts_with(zip_end_record))
    fail("its zip directory is damaged: it lists none of the members");
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i] = checked_entry(archive.get(), source, i, zero);

  // Members that overlap could ask for the same bytes any number of times.
  std::ranges::sort(entries, {}, [](const ZipEntry& entry) {
    return std::tie(entry.begin, entry.end, entry.name);
  });
  const auto overlap = std::ranges::adjacent_find(
      entries, [](const ZipEntry& first, const ZipEntry& next) { return next.begin < first.end; });
  if (overlap != entries.end()) fail("{} overlaps another member", in_quotes(overlap[1].name));
}

ZipReader::~ZipReader() = default;

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> names;
  for (const ZipEntry& entry : contents_->entries) names.push_back(entry.name);
  return names;
}

void ZipReader::read(std::size_t position, FunctionRef<void(std::int64_t, ReadBytes)> consume) {
  constexpr std::int64_t trusted_ratio = 4;
  const ZipEntry& entry = contents_->entries.at(position);
  zip_t* const archive = contents_->archive.get();
  concerning(in_quotes(entry.name), [&] {
    if (entry.size / trusted_ratio > entry.packed_size)
      unpack(archive, contents_->source, entry, [](ReadBytes) {});
    unpack(archive, contents_->source, entry, [&](ReadBytes bytes) { consume(entry.size, bytes); });
  });
}

}  // namespace ember::detail
