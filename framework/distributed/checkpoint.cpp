#include "framework/distributed/checkpoint.hpp"

#include <algorithm>
#include <array>
#include <exception>

#include "framework/core/fail.hpp"
#include "framework/distributed/channel.hpp"
#include "framework/io/safetensors.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

/// A seed and a count of draws for each rank. Where all ranks agree, the file has no such part, and
/// is like any other checkpoint.
constexpr const char* generators_part = "rank_generators";

std::vector<std::string> states_of_generators(ProcessGroup& group, const char* operation) {
  const auto [seed, draws] = default_generator().state();
  return group.channel().meet(operation, note_of<std::uint64_t>(std::array{seed, draws}));
}

bool all_agree(const std::vector<std::string>& notes) {
  return std::ranges::count(notes, notes[0]) == std::ssize(notes);
}

/// If `work` throws on any rank, all throw.
void together(Channel& channel, const std::string& operation, FunctionRef<void()> work) {
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = *error.what() == '\0' ? "it failed" : error.what();
  }
  const std::vector<std::string> failures = channel.meet(operation, failure);
  if (!failure.empty()) throw Error(failure);
  for (int peer = 0; peer < channel.job.size; ++peer) {
    if (!failures[peer].empty()) fail("on rank {}: {}", peer, failures[peer]);
  }
}

StateDict from_first_rank(ProcessGroup& group, const StateDict& own) {
  std::string keys;
  for (const auto& entry : own) keys.append(entry.first).push_back('\0');
  keys = group.channel().meet("load_checkpoint", keys)[0];
  StateDict state;
  for (std::size_t at = 0; at < keys.size(); at = keys.find('\0', at) + 1) {
    const std::string key = &keys[at];
    const bool sends = group.rank() == 0;
    Variable value = group.broadcast(sends ? own.at(key).detach().to(Device::cpu()) : zeros({}));
    if (!sends) state[key] = std::move(value);
  }
  return state;
}

RandomState generator_of(std::size_t rank, const std::vector<std::uint64_t>& saved) {
  if (2 * rank + 1 < saved.size()) return {saved[2 * rank], saved[2 * rank + 1]};
  constexpr std::uint64_t far_apart = 0x9E3779B97F4A7C15;
  return {saved.at(0) + rank * far_apart, saved.at(1)};
}

}  // namespace

void save_checkpoint(const io::Parts& parts, const std::string& path, ProcessGroup& group) {
  const std::vector<std::string> notes = states_of_generators(group, "save_checkpoint");
  io::Parts all = parts;
  if (!all_agree(notes)) {
    std::string joined;
    for (const std::string& note : notes) joined += note;
    all.emplace_back(generators_part, values_in<std::uint64_t>(joined));
  }
  together(group.channel(), "save_checkpoint", [&] {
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
  together(group.channel(), "load_checkpoint", [&] {
    if (group.rank() != 0) return;
    const bool differed = io::SafetensorsFile("load_checkpoint", path).contains(generators_part);
    io::load_checkpoint(differed ? all : parts, path, options);
    if (group.size() > 1) loaded = io::pack(all);
  });

  StateDict received = from_first_rank(group, loaded);
  const auto first = values_in<std::uint64_t>(states_of_generators(group, "load_checkpoint")[0]);
  together(group.channel(), "load_checkpoint", [&] {
    if (group.rank() == 0) return;
    io::unpack(all, std::move(received));
    if (options.partial) return;
    // Ranks that drew the same numbers before, and in the saved run, go on doing so.
    const int own = generators.empty() && all_agree(before) ? 0 : group.rank();
    default_generator().set_state(generator_of(own, generators.empty() ? first : generators));
  });
}

}  // namespace ember::distributed
