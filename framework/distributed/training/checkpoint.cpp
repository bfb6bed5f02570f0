#include "framework/distributed/checkpoint.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <optional>
#include <set>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/distributed/transport/channel.hpp"
#include "framework/io/checkpoint/unpacking.hpp"
#include "framework/io/safetensors.hpp"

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

/// If `work` throws on any rank, all throw.
void on_all_ranks(Channel& channel, const std::string& operation, FunctionRef<void()> work) {
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = *error.what() == '\0' ? "it failed" : error.what();
  }
  const std::vector<std::string> failures = channel.rendezvous(operation, failure);
  if (!failure.empty()) throw Error(failure);
  for (int peer = 0; peer < channel.job.size; ++peer) {
    if (!failures[peer].empty()) fail("on rank {}: {}", peer, failures[peer]);
  }
}

/// Rank 0's loaded parts on their way to the others. The large tensors of modules and optimizers
/// follow a slab at a time, once every rank has accepted the rest.
class Relay final : public TensorSource {
 public:
  Relay(ProcessGroup& group, const io::Parts& parts, StateDict own) : group_(group) {
    std::set<std::string> streamed;
    for (const io::Part& part : parts) {
      if (part.loading() == io::Part::Loading::tensors) streamed.insert(part.name());
    }
    std::string keys;
    for (const auto& [key, value] : own) {
      const bool is_large =
          value.numel() > slab_elements && streamed.contains(key.substr(0, key.find('.')));
      keys.append(is_large ? "L" : "S").append(key).push_back('\0');
    }
    keys = group.channel().rendezvous("load_checkpoint", keys)[0];
    for (std::size_t at = 0; at < keys.size(); at = keys.find('\0', at) + 1) {
      const std::string key = &keys[at + 1];
      if (keys[at] == 'S') {
        state_[key] = from_first_rank([&] { return own.at(key).detach(); });
        continue;
      }
      const Variable extents = from_first_rank([&] {
        const Shape shape = own.at(key).shape();
        return from_values(std::vector(shape.begin(), shape.end()));
      });
      const DType dtype =
          from_first_rank([&] { return empty({0}, {own.at(key).dtype()}); }).dtype();
      state_[key] = stand_in(extents.to_vector<std::int64_t>(), dtype);
      large_.emplace(key, value_of(group.rank() == 0 ? own.at(key) : state_[key]).tensor);
    }
  }

  [[nodiscard]] StateDict take_state() { return std::move(state_); }

  /// Fills the targets of large tensors, and takes their copies out of the plan.
  void stream(LoadPlan& plan) {
    std::map<std::string, Tensor> targets;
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
  Variable from_first_rank(FunctionRef<Variable()> give) {
    return group_.broadcast(group_.rank() == 0 ? give().to(Device::cpu()) : zeros({}));
  }

  ProcessGroup& group_;
  StateDict state_;
  std::map<std::string, Tensor> large_;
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
  on_all_ranks(group.channel(), "save_checkpoint", [&] {
    if (group.rank() == 0) io::save_checkpoint(all, path);
  });
}

void load_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group,
                     const io::CheckpointOptions& options) {
  const std::vector<std::string> before = states_of_generators(group, "load_checkpoint");
  std::vector<std::uint64_t> generators;
  io::Parts all = parts;
  all.emplace_back(generators_part, generators);
  StateDict loaded;
  on_all_ranks(group.channel(), "load_checkpoint", [&] {
    if (group.rank() != 0) return;
    const bool differed = io::SafetensorsFile("load_checkpoint", path).contains(generators_part);
    io::load_checkpoint(differed ? all : parts, path, options);
    if (group.size() > 1) loaded = io::pack(all);
  });

  Relay relay(group, all, std::move(loaded));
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
