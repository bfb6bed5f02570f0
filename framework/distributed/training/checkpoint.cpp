#include "framework/distributed/checkpoint.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <optional>
#include <set>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/distributed/group/collectives.hpp"
#include "framework/distributed/sharding/slabs.hpp"
#include "framework/distributed/training/replicas.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/checkpoint/unpacking.hpp"
#include "framework/io/detail/elements.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/io/safetensors/stored_tensors.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

/// A seed and a count of draws for each rank. Where all ranks agree, the file has no such part, and
/// is like any other checkpoint.
constexpr const char* generators_part = "rank_generators";

std::vector<std::string> states_of_generators(ProcessGroup& group, const char* operation) {
  const auto [seed, draws] = default_generator().state();
  return group.channel().rendezvous(operation, to_payload<std::uint64_t>(std::array{seed, draws}));
}

bool all_agree(const std::vector<std::string>& payloads) {
  return std::ranges::count(payloads, payloads[0]) == std::ssize(payloads);
}

using Tensors = std::map<std::string, Tensor>;

/// Refuses ranks that do not have the same sharded tensors.
void check_same_shards(Channel& channel, const char* operation, const Tensors& shards) {
  std::string own;
  for (const auto& [key, tensor] : shards) {
    own += fmt::format("{} {} {}", key, to_string(tensor.dtype()),
                       to_string(tensor.unsharded_shape()));
    own += to_payload<std::int64_t>(tensor.shard()->bounds);
  }
  if (!all_agree(channel.rendezvous(operation, own)))
    fail("{}: the ranks' parts hold different sharded tensors", operation);
}

/// Arithmetic on a shard gives a tensor that is not known as one, of which the file would hold only
/// rank 0's rows. So what has a shard's shape on every rank must also be the same on all.
void check_none_derived(Channel& channel, const StateDict& state, const Tensors& shards) {
  std::set<std::string> shapes;
  for (const auto& entry : shards) shapes.insert(to_string(entry.second.shape()));
  std::map<std::string, std::string> sums;
  std::string keys;
  for (const auto& [key, value] : state) {
    if (!value.defined() || value.is_sparse() || is_shard(value) ||
        !shapes.contains(to_string(value.shape())))
      continue;
    std::uint32_t sum = 0;
    for_each_slab(value.shape(), slab_elements,
                  [&, &tensor = value_of(value).tensor](const Slab& slab) {
                    sum = crc32_of(HostBytes(Variable(slab.of(tensor))).view(), sum);
                  });
    sums[key] = std::to_string(sum);
    keys.append(key).push_back('\0');
  }
  keys = channel.rendezvous("save_checkpoint", keys)[0];
  for (std::size_t at = 0; at < keys.size(); at = keys.find('\0', at) + 1) {
    const std::string key = &keys[at];
    const std::vector<std::string> all = channel.rendezvous("save_checkpoint", sums[key]);
    if (!all_agree(all) && std::ranges::count(all, "") == 0) {
      fail(
          "save_checkpoint: {} differs between the ranks, and seems to be computed from a sharded "
          "table; "
          "make it with zeros_like or clone of the table, and update it in place",
          key);
    }
  }
}

/// Rank 0 writes the file, and asks for each slab of a sharded tensor as it comes to it.
void write_with_shards(Channel& channel, const io::Parts& parts, const std::string& path,
                       const Tensors& shards) {
  const auto next_request = [&](const std::string& own) {
    return channel.rendezvous("save_checkpoint's shards", own)[0];
  };
  if (channel.job.rank != 0) {
    for (std::string request; !(request = next_request({})).empty();) {
      (void)gather_slab(channel, shards.at(request.substr(sizeof(Slab))),
                        from_payload<Slab>(request.substr(0, sizeof(Slab))).at(0));
    }
    return;
  }
  std::exception_ptr failure;
  try {
    write_checkpoint(parts, path, [&](const std::string& key, const Slab& slab) {
      next_request(to_payload<Slab>({&slab, 1}) + key);
      return gather_slab(channel, shards.at(key), slab);
    });
  } catch (...) {
    failure = std::current_exception();
  }
  next_request({});
  if (failure) std::rethrow_exception(failure);
}

/// Rank 0's loaded parts on their way to the others. The large tensors of modules and optimizers
/// follow a slab at a time, once every rank has accepted the rest.
class Relay final : public TensorSource {
 public:
  /// Only rank 0 has the `file`, and its `own` state.
  Relay(ProcessGroup& group, const io::Parts& parts, StateDict own,
        const std::optional<io::SafetensorsFile>& file)
      : group_(group), file_(file) {
    std::set<std::string> streamed;
    for (const io::Part& part : parts) {
      if (PartAccess::loading(part) == Loading::tensors) streamed.insert(part.name());
    }
    std::string keys;
    for (const auto& [key, value] : own) {
      const bool is_streamed = streamed.contains(key.substr(0, key.find('.')));
      const char way = !is_streamed                    ? (is_shard(value) ? from_file : at_once)
                       : is_shard(value)               ? by_rows
                       : value.is_sparse()             ? at_once
                       : value.numel() > slab_elements ? by_slabs
                                                       : at_once;
      keys.append(1, way).append(key).push_back('\0');
    }
    keys = group.channel().rendezvous("load_checkpoint", keys)[0];
    for (std::size_t at = 0; at < keys.size(); at = keys.find('\0', at) + 1) {
      const std::string key = &keys[at + 1];
      const char way = keys[at];
      if (way == at_once || way == from_file) {
        state_[key] = from_first_rank(
            [&] { return way == at_once ? own.at(key).detach() : file_->load(key); });
        continue;
      }
      const Variable extents = from_first_rank([&] {
        const Shape shape = value_of(own.at(key)).tensor.unsharded_shape();
        return from_values(std::vector(shape.begin(), shape.end()));
      });
      const DType dtype =
          from_first_rank([&] { return empty({0}, {own.at(key).dtype()}); }).dtype();
      state_[key] = stand_in(extents.to_vector<std::int64_t>(), dtype);
      (way == by_rows ? shards_ : large_)
          .emplace(key, value_of(group.rank() == 0 ? own.at(key) : state_[key]).tensor);
    }
  }

  [[nodiscard]] StateDict take_state() { return std::move(state_); }

  /// Fills the targets of large tensors, and takes their copies out of the plan.
  void stream(LoadPlan& plan) {
    stream_shards(plan);
    Tensors targets;
    std::erase_if(plan.copies, [&](const LoadPlan::Copy& copy) {
      return large_.contains(copy.key) && targets.emplace(copy.key, copy.target).second;
    });
    for (const auto& [key, tensor] : large_) {
      const auto target = targets.find(key);
      if (target != targets.end()) target->second.storage().bump_version();
      for_each_slab(tensor.shape(), slab_elements, [&](const Slab& slab) {
        const Variable part = from_first_rank([&] { return Variable(slab.of(tensor)); });
        if (target != targets.end()) copy_into(value_of(part).tensor, slab.of(target->second));
      });
    }
  }

  /// Rank 0 has checked the ties.
  [[nodiscard]] bool needs_check() const override { return false; }

 private:
  // How a tensor travels. A type of the user's own gets a sharded one whole, from the file.
  static constexpr char at_once = 'o';
  static constexpr char from_file = 'f';
  static constexpr char by_slabs = 's';
  static constexpr char by_rows = 'r';

  /// Rank 0 has its own rows already, and reads the others' from the file.
  void stream_shards(LoadPlan& plan) {
    Channel& channel = group_.channel();
    Tensors targets = group_.rank() == 0 ? shards_ : Tensors();
    std::erase_if(plan.copies, [&](const LoadPlan::Copy& copy) {
      return copy.target.shard() != nullptr && targets.emplace(copy.key, copy.target).second;
    });
    check_same_shards(channel, "load_checkpoint", targets);
    for (const auto& entry : targets) {
      const Tensor& target = entry.second;
      target.storage().bump_version();
      for_each_slab(target.unsharded_shape(), slab_elements, [&](const Slab& slab) {
        if (slab.start[0] + slab.shape[0] <= target.shard()->bounds[1]) return;
        Tensor values;
        on_all_ranks(channel, "load_checkpoint's shards", [&] {
          if (file_) values = StoredTensors(*file_).read(entry.first, slab.first, slab.shape);
        });
        scatter_slab(channel, values, slab, target);
      });
    }
  }

  Variable from_first_rank(FunctionRef<Variable()> give) {
    return group_.broadcast(group_.rank() == 0 ? give().to(Device::cpu()) : zeros({}));
  }

  ProcessGroup& group_;
  const std::optional<io::SafetensorsFile>& file_;
  StateDict state_;
  Tensors large_;
  Tensors shards_;
};

RandomState generator_of(std::size_t rank, const std::vector<std::uint64_t>& saved) {
  if (2 * rank + 1 < saved.size()) return {saved[2 * rank], saved[2 * rank + 1]};
  constexpr std::uint64_t far_apart = 0x9E3779B97F4A7C15;
  return {saved.at(0) + rank * far_apart, saved.at(1)};
}

}  // namespace

void save_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group) {
  const std::vector<std::string> payloads = states_of_generators(group, "save_checkpoint");
  io::Parts all = parts;
  if (!all_agree(payloads)) {
    std::string joined;
    for (const std::string& payload : payloads) joined += payload;
    all.emplace_back(generators_part, from_payload<std::uint64_t>(joined));
  }
  StateDict state;
  on_all_ranks(group.channel(), "save_checkpoint", [&] {
    state = concerning("save_checkpoint: " + path, [&] { return io::pack(parts); });
  });
  Tensors shards;
  for (const auto& [key, value] : state) {
    if (value.defined() && is_shard(value)) shards.emplace(key, value_of(value).tensor);
  }
  check_same_shards(group.channel(), "save_checkpoint", shards);
  check_none_derived(group.channel(), state, shards);
  on_all_ranks(group.channel(), "save_checkpoint",
               [&] { write_with_shards(group.channel(), all, path, shards); });
}

void load_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group,
                     const io::CheckpointOptions& options) {
  const std::vector<std::string> before = states_of_generators(group, "load_checkpoint");
  std::vector<std::uint64_t> generators;
  io::Parts all = parts;
  all.emplace_back(generators_part, generators);
  StateDict loaded;
  std::optional<io::SafetensorsFile> file;
  on_all_ranks(group.channel(), "load_checkpoint", [&] {
    if (group.rank() != 0) return;
    const bool differed = file.emplace("load_checkpoint", path).contains(generators_part);
    io::load_checkpoint(differed ? all : parts, path, options);
    if (group.size() > 1) loaded = io::pack(all);
  });

  Relay relay(group, all, std::move(loaded), file);
  const auto first = from_payload<std::uint64_t>(states_of_generators(group, "load_checkpoint")[0]);
  std::optional<Unpacking> unpacking;
  on_all_ranks(group.channel(), "load_checkpoint", [&] {
    if (group.rank() != 0) unpacking.emplace(all, relay.take_state(), relay);
  });
  LoadPlan nothing;
  relay.stream(unpacking ? unpacking->plan() : nothing);
  on_all_ranks(group.channel(), "load_checkpoint", [&] {
    if (!unpacking) return;
    unpacking->plan().run();
    unpacking->commit();
    if (options.partial) return;
    // Ranks that drew the same numbers before, and in the saved run, go on doing so.
    const int own = generators.empty() && all_agree(before) ? 0 : group.rank();
    default_generator().set_state(generator_of(own, generators.empty() ? first : generators));
  });
}

}  // namespace ember::distributed
