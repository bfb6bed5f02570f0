#include "framework/io/safetensors.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/detail/left_out.hpp"
#include "framework/io/detail/recognize.hpp"
#include "framework/io/detail/sparse_arrays.hpp"
#include "framework/io/safetensors/header.hpp"
#include "framework/io/safetensors/index.hpp"
#include "framework/io/safetensors/stored_tensors.hpp"

namespace ember {

using namespace detail;

namespace {

constexpr std::int64_t length_bytes = 8;

using NamedEntry = std::pair<const std::string, SafetensorsHeader::Entry>;

/// The tensors must follow each other from `start` to the end of the file. So together they never
/// ask for more than the file holds.
void check_coverage(const SafetensorsHeader& header, const InputFile& file, std::int64_t start) {
  std::vector<const NamedEntry*> in_order;
  in_order.reserve(header.entries.size());
  for (const NamedEntry& entry : header.entries) in_order.push_back(&entry);
  std::ranges::sort(in_order, {}, [](const NamedEntry* named) {
    return std::pair(named->second.begin, named->second.end);
  });
  std::int64_t covered = 0;
  for (const NamedEntry* named : in_order) {
    const auto& [name, entry] = *named;
    if (entry.begin != covered) {
      fail("{} {}: it starts at offset {}, but what comes before it ends at {}", in_quotes(name),
           entry.begin < covered ? "overlaps another tensor" : "follows a gap", entry.begin,
           covered);
    }
    file.check_holds(start + entry.begin, entry.end - entry.begin, in_quotes(name));
    covered = entry.end;
  }
  if (start + covered < file.size())
    fail("it goes on for {} bytes after its last tensor", file.size() - start - covered);
}

}  // namespace

namespace detail {

/// One safetensors file, with its header checked.
// NOLINTNEXTLINE(misc-use-internal-linkage): `Contents` holds it, and has external linkage
struct OpenSafetensors {
  explicit OpenSafetensors(InputFile opened) : file(std::move(opened)) {
    if (!starts_as_safetensors(file)) refuse_format(file, "safetensors");
    const auto length = static_cast<std::int64_t>(
        little_endian(file.bytes(0, length_bytes, "the header's length"), length_bytes));
    if (length > SafetensorsHeader::most_bytes) {
      fail("its header claims {} bytes, but the limit is {}", length,
           SafetensorsHeader::most_bytes);
    }
    header = parse_safetensors_header(file.bytes(length_bytes, length, "the header"));
    start = length_bytes + length;
    check_coverage(header, file, start);
  }

  InputFile file;
  SafetensorsHeader header;
  std::int64_t start = 0;
};

}  // namespace detail

struct io::SafetensorsFile::Contents {
  Contents(std::string refusals_subject, const std::string& path)
      : subject(std::move(refusals_subject)) {
    InputFile file(path);
    if (const auto index = starts_as_safetensors(file) ? std::nullopt : read_weight_map(file)) {
      open_shards(*index, std::filesystem::path(path).parent_path());
    } else {
      const OpenSafetensors& only = files.try_emplace("", std::move(file)).first->second;
      for (const NamedEntry& entry : only.header.entries) holders.emplace(entry.first, &only);
    }
    for (auto& entry : files) metadata.merge(entry.second.header.metadata);
    for (const auto& entry : holders) {
      const std::optional<std::string> owner = sparse_owner(entry.first);
      if (owner && holders.contains(*owner)) fail("{} is both dense and sparse", in_quotes(*owner));
      keys.insert(owner.value_or(entry.first));
    }
  }

  void open_shards(const WeightMap& index, const std::filesystem::path& folder) {
    for (const auto& listed : index) {
      const std::string& name = listed.second;
      concerning("its shard " + in_quotes(name), [&] {
        if (!files.contains(name)) files.try_emplace(name, InputFile(folder / name));
        const OpenSafetensors& shard = files.at(name);
        if (!shard.header.entries.contains(listed.first))
          fail("it lacks {}, which the index puts there", in_quotes(listed.first));
        holders.emplace(listed.first, &shard);
      });
    }
    for (const auto& [name, shard] : files) {
      for (const NamedEntry& entry : shard.header.entries) {
        if (!index.contains(entry.first))
          unlisted.add(entry.first,
                       fmt::format("it is in {}, but not in the index", in_quotes(name)));
      }
    }
  }

  [[nodiscard]] const SafetensorsHeader::Entry& entry_of(const std::string& key) const {
    const SafetensorsHeader::Entry& entry = holders.at(key)->header.entries.at(key);
    if (entry.type == nullptr) throw Unsupported::dtype(entry.lacking_dtype);
    return entry;
  }

  [[nodiscard]] Tensor read(const std::string& key, std::int64_t first, const Shape& shape) const {
    const OpenSafetensors& holder = *holders.at(key);
    const SafetensorsHeader::Entry& entry = entry_of(key);
    const std::int64_t offset = holder.start + entry.begin + first * entry.type->size;
    return read_elements(
        *entry.type, shape, std::endian::little,
        [&](std::byte* into, std::int64_t count) { holder.file.read(offset, count, into); });
  }

  [[nodiscard]] Variable load(const std::string& key, Device device) const {
    if (!keys.contains(key)) fail("there is no such tensor");
    const auto load_stored = [&](const std::string& name) {
      if (!holders.contains(name)) return Variable();
      return Variable(on_device(read(name, 0, entry_of(name).shape), device));
    };
    return holders.contains(key) ? load_stored(key) : join_sparse(key, load_stored);
  }

  std::string subject;
  std::map<std::string, OpenSafetensors> files;
  std::map<std::string, const OpenSafetensors*> holders;  ///< of each stored key
  std::set<std::string> keys;
  Metadata metadata;
  LeftOut unlisted;
};

io::SafetensorsFile::SafetensorsFile(const char* operation, const std::string& path) {
  const std::string subject = fmt::format("{}: {}", operation, path);
  contents_ = concerning(subject, [&] { return std::make_shared<const Contents>(subject, path); });
  contents_->unlisted.report(subject);
}

std::vector<std::string> io::SafetensorsFile::keys() const {
  return {contents_->keys.begin(), contents_->keys.end()};
}

bool io::SafetensorsFile::contains(const std::string& key) const {
  return contents_->keys.contains(key);
}

const io::Metadata& io::SafetensorsFile::metadata() const& { return contents_->metadata; }

Variable io::SafetensorsFile::load(const std::string& key, const LoadOptions& options) const {
  return concerning(contents_->subject + ": " + in_quotes(key),
                    [&] { return contents_->load(key, options.device); });
}

Shape io::SafetensorsFile::shape(const std::string& key) const {
  if (!contents_->holders.contains(key)) return load(key).shape();
  return concerning(contents_->subject + ": " + in_quotes(key),
                    [&] { return contents_->entry_of(key).shape; });
}

Variable io::SafetensorsFile::load_rows(const std::string& key, std::int64_t first,
                                        std::int64_t count, const LoadOptions& options) const {
  return concerning(contents_->subject + ": " + in_quotes(key), [&] {
    if (!contents_->holders.contains(key)) fail("there is no such dense tensor");
    Shape rows = contents_->entry_of(key).shape;
    if (rows.empty() || first < 0 || count < 0 || count > rows[0] - first)
      fail("its shape {} has no {} rows from row {}", rows, count, first);
    rows[0] = count;
    const std::int64_t start = first * Layout::contiguous(rows).strides[0];
    return Variable(on_device(contents_->read(key, start, rows), options.device));
  });
}

std::vector<std::string> StoredTensors::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : file_.contents_->holders) names.push_back(entry.first);
  return names;
}

Signature StoredTensors::signature(const std::string& key) const {
  const SafetensorsHeader::Entry& entry = file_.contents_->entry_of(key);
  return {entry.shape, {}, entry.type->dtype, Device::cpu()};
}

Tensor StoredTensors::read(const std::string& key, std::int64_t first, const Shape& shape) const {
  return file_.contents_->read(key, first, shape);
}

StateDict io::load_safetensors(const std::string& path, const LoadOptions& options) {
  const SafetensorsFile file("load_safetensors", path);
  const SafetensorsFile::Contents& contents = *file.contents_;
  StateDict tensors;
  LeftOut left_out;
  for (const std::string& key : contents.keys) {
    concerning(contents.subject + ": " + in_quotes(key), [&] {
      left_out.attempt(key, [&] { tensors.emplace(key, contents.load(key, options.device)); });
    });
  }
  left_out.report(contents.subject);
  return tensors;
}

void detail::write_safetensors(const StateDict& tensors, const std::string& path,
                               const io::Metadata& metadata, const SlabReader& read) {
  std::vector<const StateDict::value_type*> in_order;
  for (const auto& named : tensors) {
    check_savable(in_quotes(named.first), named.second);
    in_order.push_back(&named);
  }
  // With the widest elements first, every tensor is aligned.
  std::ranges::sort(in_order, {}, [](const auto* named) {
    return std::pair(-size_of(named->second.dtype()), std::string_view(named->first));
  });

  SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::int64_t end = 0;
  for (const auto* named : in_order) {
    const auto& [name, tensor] = *named;
    const StoredType& type = stored_type(tensor.dtype());
    const std::int64_t begin = end;
    if (__builtin_add_overflow(begin, stored_bytes(type, tensor.shape()), &end))
      fail("the tensors have more bytes than a 64-bit integer can count");
    header.entries[name] = {&type, tensor.shape(), begin, end};
  }
  const std::string json = to_json(header);
  if (std::ssize(json) > SafetensorsHeader::most_bytes) {
    fail("the names and metadata take {} bytes, but the limit is {}", json.size(),
         SafetensorsHeader::most_bytes);
  }
  std::string length;
  append_little_endian(length, json.size(), length_bytes);

  AtomicFile file(path);
  file.write(length + json);
  for (const auto* named : in_order) {
    const Tensor& tensor = value_of(named->second).tensor;
    for_each_slab(tensor.shape(), slab_elements, [&](const Slab& slab) {
      file.write(HostBytes(Variable(read ? read(named->first, slab) : slab.of(tensor))).view());
    });
  }
  file.commit();
}

void io::save_safetensors(const StateDict& tensors, const std::string& path,
                          const SafetensorsOptions& options) {
  concerning("save_safetensors: " + path,
             [&] { write_safetensors(split_sparse(tensors), path, options.metadata); });
}

}  // namespace ember
