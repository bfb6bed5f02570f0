#include "framework/io/checkpoint.hpp"

#include <map>
#include <set>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/checkpoint/unpacking.hpp"
#include "framework/io/detail/elements.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/detail/sparse_arrays.hpp"
#include "framework/io/safetensors/stored_tensors.hpp"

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

/// For each part, the CRC-32 of its keys, shapes and elements.
class Checksums {
 public:
  explicit Checksums(const Parts& parts) {
    for (const Part& part : parts) sums_[part.name()] = 0;
  }

  /// Values come in the order of their keys. `read` gives the elements of one slab.
  void add(const std::string& key, const Signature& value, FunctionRef<Tensor(const Slab&)> read) {
    const auto part = sums_.find(part_of(key));
    if (part == sums_.end()) return;
    std::uint32_t& sum = part->second;
    sum = crc32_of(key, sum);
    sum = crc32_of(stored_type(value.dtype).safetensors_name, sum);
    for (const std::int64_t extent : value.shape) sum = crc32_of(fmt::format(",{}", extent), sum);
    for_each_slab(value.shape, slab_elements, [&](const Slab& slab) {
      sum = crc32_of(HostBytes(Variable(read(slab))).view(), sum);
    });
  }

  [[nodiscard]] Metadata entries() const {
    Metadata found;
    for (const auto& [name, sum] : sums_)
      found[std::string(part_prefix) + name] = fmt::format("{:08x}", sum);
    return found;
  }

 private:
  std::map<std::string, std::uint32_t> sums_;
};

/// The large tensors of modules and optimizers, which stay in the file until all has been checked.
class FileSource final : public TensorSource {
 public:
  explicit FileSource(SafetensorsFile file) : file_(std::move(file)) {}

  /// The tensor under a stored key, or a stand-in if its shape `may_wait`. The arrays of a sparse
  /// Variable never do.
  [[nodiscard]] Variable open(const std::string& key, FunctionRef<bool(const Shape&)> may_wait) {
    const Signature value = file_.signature(key);
    if (sparse_owner(key) || !may_wait(value.shape))
      return Variable(file_.read(key, 0, value.shape));
    Variable deferred = stand_in(value.shape, value.dtype);
    keys_.emplace(&value_of(deferred).tensor.storage(), std::pair(key, deferred));
    return deferred;
  }

  [[nodiscard]] Variable load(const Variable& value) const override {
    return Variable(read(value_of(value).tensor, Slab::whole(value.shape())));
  }

  [[nodiscard]] bool are_equal(const Tensor& a, const Tensor& b, DType dtype) const override {
    bool same = true;
    for_each_slab(a.shape(), slab_elements, [&](const Slab& slab) {
      same = same && have_same_bits(read(a, slab), read(b, slab), dtype);
    });
    return same;
  }

  /// Makes the plan's copies, and finishes it.
  void run(const LoadPlan& plan) const {
    concerning("the file could be read at first, but now not, so the parts are only partly loaded",
               [&] {
                 for (const LoadPlan::Copy& copy : plan.copies) stream(copy);
               });
    plan.finish();
  }

 private:
  void stream(const LoadPlan::Copy& copy) const {
    copy.target.storage().bump_version();
    for_each_slab(copy.target.shape(), slab_elements, [&](const Slab& slab) {
      copy_into(read(copy.value, slab.moved_down(copy.first_row(), copy.value.shape())),
                slab.of(copy.target));
    });
  }

  [[nodiscard]] Tensor read(const Tensor& value, const Slab& slab) const {
    const auto found = keys_.find(&value.storage());
    if (found == keys_.end()) return slab.of(value);
    return file_.read(found->second.first, slab.first, slab.shape);
  }

  StoredTensors file_;
  /// Each stand-in is held, so that no other storage takes its address.
  std::map<const Storage*, std::pair<std::string, Variable>> keys_;
};

std::map<std::string, Loading> loadings_of(const Parts& parts) {
  std::map<std::string, Loading> loadings;
  for (const Part& part : parts) loadings.emplace(part.name(), PartAccess::loading(part));
  return loadings;
}

void check_sums(const Parts& parts, const SafetensorsFile& file) {
  const StoredTensors stored(file);
  Checksums sums(parts);
  for (const std::string& key : stored.keys()) {
    sums.add(key, stored.signature(key),
             [&](const Slab& slab) { return stored.read(key, slab.first, slab.shape); });
  }
  for (const auto& [key, sum] : sums.entries()) {
    if (file.metadata().at(key) != sum) {
      fail("it is damaged: the part {} does not match its checksum",
           in_quotes(key.substr(part_prefix.size())));
    }
  }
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
  const auto asked = loadings_of(parts);
  std::string held;
  std::string unasked;
  for (const auto& entry : metadata) {
    if (!entry.first.starts_with(part_prefix)) continue;
    const std::string name = entry.first.substr(part_prefix.size());
    held += fmt::format(" {}", in_quotes(name));
    if (!asked.contains(name)) unasked += fmt::format(" {}", in_quotes(name));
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
  write_checkpoint(parts, path, {});
}

void load_checkpoint(const Parts& parts, const std::string& path,
                     const CheckpointOptions& options) {
  const Parts wanted = options.partial ? parts : with_default_generator(parts);
  const SafetensorsFile file("load_checkpoint", path);
  concerning("load_checkpoint: " + path, [&] {
    check_version(file.metadata());
    check_parts(wanted, file.metadata(), options.partial);
    check_sums(wanted, file);

    const auto loadings = loadings_of(wanted);
    FileSource source(file);
    StateDict state;
    for (const std::string& key : StoredTensors(file).keys()) {
      const auto part = loadings.find(part_of(key));
      if (part == loadings.end() && options.partial) continue;
      const auto may_wait = [&](const Shape& shape) {
        return part == loadings.end() || (part->second == Loading::tensors && !shape.empty());
      };
      state.emplace(key, source.open(key, may_wait));
    }
    Unpacking unpacking(wanted, join_sparse(std::move(state)), source);
    source.run(unpacking.plan());
    unpacking.commit();
  });
}

}  // namespace ember::io

void ember::detail::load_by_plan(
    const std::string& path,
    const std::function<LoadPlan(const StateDict&, const TensorSource&)>& make_plan) {
  const io::SafetensorsFile file("load_model", path);
  concerning("load_model: " + path, [&] {
    io::FileSource source(file);
    StateDict state;
    const auto may_wait = [](const Shape& shape) { return !shape.empty() && shape != Shape{1}; };
    for (const std::string& key : StoredTensors(file).keys())
      concerning(in_quotes(key), [&] { state.emplace(key, source.open(key, may_wait)); });
    const LoadPlan plan = make_plan(join_sparse(std::move(state)), source);
    plan.check_ties(source);
    source.run(plan);
  });
}

void ember::detail::write_checkpoint(const io::Parts& parts, const std::string& path,
                                     const SlabReader& read_shards) {
  concerning("save_checkpoint: " + path, [&] {
    const io::Parts all = io::with_default_generator(parts);
    StateDict state = split_sparse(io::pack(all));
    std::set<std::string> sharded;
    for (auto& [key, value] : state) {
      if (read_shards && value.defined() && value_of(value).tensor.shard() != nullptr) {
        value = stand_in(value_of(value).tensor.unsharded_shape(), value.dtype());
        sharded.insert(key);
      }
      check_savable(in_quotes(key), value);
    }
    const SlabReader read = [&](const std::string& key, const Slab& slab) {
      return sharded.contains(key) ? read_shards(key, slab)
                                   : slab.of(value_of(state.at(key)).tensor);
    };
    io::Checksums sums(all);
    for (const auto& [key, value] : state)
      sums.add(key, value_of(value).signature(),
               [&, &name = key](const Slab& slab) { return read(name, slab); });
    io::Metadata metadata = sums.entries();
    metadata[io::version_key] = std::string(io::version);
    write_safetensors(state, path, metadata, read);
  });
}
