#include <algorithm>
#include <tuple>

#include "framework/io/zip.hpp"

namespace ember::detail {
namespace {

constexpr std::int64_t end_record_bytes = 22;
constexpr std::int64_t end_record_64_bytes = 56;
constexpr std::int64_t locator_bytes = 20;
constexpr std::int64_t local_header_bytes = 30;
constexpr std::int64_t longest_comment = 0xFFFF;

/// Takes the fields of a record in turn.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::size_t left() const { return rest_.size(); }
  std::string_view bytes(std::size_t count) {
    if (count > left()) fail("its zip directory is damaged: a record ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::int64_t number(std::size_t size) {
    const std::uint64_t value = little_endian(bytes(size), size);
    if (value > INT64_MAX) fail("its zip directory is damaged: it holds the size {}", value);
    return static_cast<std::int64_t>(value);
  }
  void expect(std::string_view signature, std::string_view record) {
    if (bytes(signature.size()) != signature)
      fail("its zip directory is damaged: {} is not where it should be", record);
  }

 private:
  std::string_view rest_;
};

struct Directory {
  std::int64_t count = 0;
  std::int64_t size = 0;
  std::int64_t offset = 0;
};

Directory read_end_record_64(const InputFile& file, std::string_view locator) {
  const std::int64_t offset = Fields(locator.substr(8)).number(8);
  const std::string record = file.bytes(offset, end_record_64_bytes, "the zip64 end record");
  Fields fields(record);
  fields.expect(zip::end_record_64, "the zip64 end record");
  fields.bytes(28);  // its size, versions and disks
  return {fields.number(8), fields.number(8), fields.number(8)};
}

Directory find_directory(const InputFile& file) {
  const std::int64_t size =
      std::min(file.size(), locator_bytes + end_record_bytes + longest_comment);
  const std::string tail = file.bytes(file.size() - size, size, "its end");
  const std::size_t at = size < end_record_bytes
                             ? std::string::npos
                             : tail.rfind(zip::end_record, size - end_record_bytes);
  if (at == std::string::npos) fail("it is truncated: the zip directory at its end is missing");
  if (at >= locator_bytes) {
    const std::string_view locator = std::string_view(tail).substr(at - locator_bytes);
    if (locator.starts_with(zip::locator_64)) return read_end_record_64(file, locator);
  }
  Fields fields(std::string_view(tail).substr(at));
  fields.bytes(10);  // the signature, and disks
  return {fields.number(2), fields.number(4), fields.number(4)};
}

void read_extra(Fields extra, ZipMember& member) {
  while (extra.left() >= 4) {
    const std::int64_t kind = extra.number(2);
    Fields fields(extra.bytes(extra.number(2)));
    if (kind != zip::extra_64) continue;
    for (std::int64_t* field : {&member.size, &member.packed_size, &member.header_offset}) {
      if (*field == zip::see_extra) *field = fields.number(8);
    }
  }
}

ZipMember read_entry(Fields& fields) {
  ZipMember member;
  fields.expect(zip::directory_entry, "an entry");
  fields.bytes(4);  // versions
  const bool is_encrypted = (fields.number(2) & 1) != 0;
  const std::int64_t method = fields.number(2);
  fields.bytes(4);  // the time
  member.crc = fields.number(4);
  member.packed_size = fields.number(4);
  member.size = fields.number(4);
  const std::int64_t name_size = fields.number(2);
  const std::int64_t extra_size = fields.number(2);
  const std::int64_t comment_size = fields.number(2);
  fields.bytes(8);  // the disk, and attributes
  member.header_offset = fields.number(4);
  member.name = fields.bytes(name_size);
  read_extra(Fields(fields.bytes(extra_size)), member);
  fields.bytes(comment_size);

  const std::string name = in_quotes(member.name);
  member.is_deflated = method == zip::deflate_method;
  if (is_encrypted) fail("{} is encrypted", name);
  if (!member.is_deflated && method != 0)
    fail("{} is compressed with zip method {}, but only deflate is read", name, method);
  if (!member.is_deflated && member.size != member.packed_size)
    fail("{} is stored in {} bytes, but claims {}", name, member.packed_size, member.size);
  return member;
}

/// Finds the data, which follows a header of the member's own.
void locate(const InputFile& file, ZipMember& member) {
  const std::string name = in_quotes(member.name);
  const std::string header = file.bytes(member.header_offset, local_header_bytes, name);
  Fields fields(header);
  fields.expect(zip::local_header, name);
  fields.bytes(22);  // what the directory says too
  const std::int64_t name_offset = member.header_offset + local_header_bytes;
  const std::int64_t name_size = fields.number(2);
  if (file.bytes(name_offset, name_size, name) != member.name)
    fail("its zip directory is damaged: {} has another name in its own header", name);
  member.data_offset = name_offset + name_size + fields.number(2);
  file.check_holds(member.data_offset, member.packed_size, name);
}

}  // namespace

std::vector<ZipMember> read_zip_directory(const InputFile& file) {
  const Directory directory = find_directory(file);
  const std::string entries = file.bytes(directory.offset, directory.size, "the zip directory");
  std::vector<ZipMember> members;
  for (Fields fields(entries); fields.left() > 0;) members.push_back(read_entry(fields));
  if (std::ssize(members) != directory.count) {
    fail("its zip directory is damaged: it has {} entries, but claims {}", members.size(),
         directory.count);
  }

  // Members that overlap could ask for the same bytes any number of times.
  std::ranges::sort(members, {}, [](const ZipMember& member) {
    return std::tie(member.header_offset, member.name);
  });
  std::int64_t covered = 0;
  for (ZipMember& member : members) {
    if (member.header_offset < covered) fail("{} overlaps another member", in_quotes(member.name));
    locate(file, member);
    covered = member.data_offset + member.packed_size;
  }
  // The end of a truncated file can look like an end record by chance.
  if (covered > directory.offset ||
      (members.empty() && file.bytes(0, 4, "its start") != zip::end_record)) {
    fail("its zip directory is damaged: it does not follow the members");
  }
  return members;
}

}  // namespace ember::detail
