#include "framework/io/checkpoint.hpp"

#include <algorithm>
#include <map>

#include "framework/io/elements.hpp"
#include "framework/io/file.hpp"
#include "framework/io/safetensors.hpp"

namespace ember::io {

using namespace detail;

namespace {

// The metadata holds the format's version, and lists the parts, each with a checksum. Raise the
// version when any part changes what it saves, and keep reading the earlier ones.
constexpr const char* version_key = "ember.checkpoint";
constexpr const char* version = "1";
constexpr std::string_view part_prefix = "ember.part.";

Parts with_default_generator(Parts parts) {
  parts.emplace_back("default_generator", default_generator());
  return parts;
}

std::string part_of(const std::string& key) { return key.substr(0, key.find('.')); }

/// For each part, an entry of the metadata with the CRC-32 of its keys, shapes and elements.
Metadata checksums(const Parts& parts, const StateDict& state) {
  std::map<std::string, std::uint32_t> sums;
  for (const auto& [key, value] : state) {
    check_savable(in_quotes(key), value);
    std::uint32_t& sum = sums[part_of(key)];
    sum = crc32_of(key, sum);
    sum = crc32_of(stored_type(value.dtype()).safetensors_name, sum);
    for (const std::int64_t extent : value.shape()) sum = crc32_of(fmt::format(",{}", extent), sum);
    sum = crc32_of(HostBytes(value).view(), sum);
  }
  Metadata entries;
  for (const Part& part : parts)
    entries[std::string(part_prefix) + part.name()] = fmt::format("{:08x}", sums[part.name()]);
  return entries;
}

bool names(const Parts& parts, const std::string& name) {
  return std::ranges::find(parts, name, &Part::name) != parts.end();
}

void check_version(const Metadata& metadata) {
  const auto found = metadata.find(version_key);
  if (found == metadata.end())
    fail("it is a safetensors file, but no checkpoint; load_safetensors reads it");
  if (found->second != version) {
    fail("its format version is {}, but this release of Ember reads version {}",
         in_quotes(found->second), version);
  }
}

void check_parts(const Parts& parts, const Metadata& metadata, bool partial) {
  std::string held;
  std::string unasked;
  for (const auto& entry : metadata) {
    if (!entry.first.starts_with(part_prefix)) continue;
    const std::string name = entry.first.substr(part_prefix.size());
    held += fmt::format(" {}", in_quotes(name));
    if (!names(parts, name)) unasked += fmt::format(" {}", in_quotes(name));
  }
  for (const Part& part : parts) {
    if (!metadata.contains(std::string(part_prefix) + part.name()))
      fail("it has no part {}; it has{}", in_quotes(part.name()), held);
  }
  if (!partial && !unasked.empty())
    fail("it also has{}; to load only some parts, pass {{.partial = true}}", unasked);
}

}  // namespace

void save_checkpoint(const Parts& parts, const std::string& path) {
  concerning("save_checkpoint: " + path, [&] {
    const Parts all = with_default_generator(parts);
    const StateDict state = pack(all);
    Metadata metadata = checksums(all, state);
    metadata[version_key] = std::string(version);
    write_safetensors(state, path, metadata);
  });
}

void load_checkpoint(const Parts& parts, const std::string& path,
                     const CheckpointOptions& options) {
  const std::string subject = "load_checkpoint: " + path;
  const Parts wanted = options.partial ? parts : with_default_generator(parts);
  const SafetensorsFile file("load_checkpoint", path);
  concerning(subject, [&] {
    check_version(file.metadata());
    check_parts(wanted, file.metadata(), options.partial);
  });
  StateDict state;
  for (const std::string& key : file.keys()) {
    if (!options.partial || names(wanted, part_of(key))) state.emplace(key, file.load(key));
  }
  concerning(subject, [&] {
    for (const auto& [key, sum] : checksums(wanted, state)) {
      if (file.metadata().at(key) != sum) {
        fail("it is damaged: the part {} does not match its checksum",
             in_quotes(key.substr(part_prefix.size())));
      }
    }
    unpack(wanted, std::move(state));
  });
}

}  // namespace ember::io
