#include "framework/distributed/process_group.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/gpu.hpp"
#include "framework/core/parallel.hpp"
#include "framework/distributed/group/collectives.hpp"
#include "framework/ops/creation.hpp"
#include "framework/sparse/algebra.hpp"

namespace ember::distributed {

using namespace detail;

namespace {

const Value& argument(const char* operation, const Variable& x) {
  if (!x.defined()) fail("{}: the Variable is undefined", operation);
  if (x.requires_grad() && is_grad_enabled())
    fail("{}: no gradient flows between ranks, so give the Variable's detach()", operation);
  return value_of(x);
}

/// The ranks must agree on this, since the two use different transports.
const char* place_of(const Variable& x) { return x.device().is_cpu() ? "the CPU" : "a GPU"; }

/// What each rank sends, as Variables that share nothing with `x`.
Variables gathered(Channel& channel, const std::string& operation, const Variable& x, bool sends) {
  const Value own = sends ? value_of(x) : Value();
  const std::array info{TensorInfo{Sparsity(own), x.shape(), x.dtype()}};
  std::vector<TensorInfo> infos;
  for (const std::string& payload :
       channel.rendezvous(operation + " on " + place_of(x), to_payload<TensorInfo>(info)))
    infos.push_back(from_payload<TensorInfo>(payload).at(0));

  Variables all;
  for (const Value& value : all_gather_values(channel, own, infos, x.device()))
    all.push_back(value.tensor.defined() ? Variable(value) : Variable());
  if (sends) all[channel.job.rank] = Variable(own.with(copied(own.tensor)));
  return all;
}

}  // namespace

ProcessGroup::ProcessGroup(const ProcessGroupOptions& options) {
  if (!(options.timeout > 0))
    fail("ProcessGroup: expected a timeout of more than 0 seconds, but got {}", options.timeout);
  channel_ = std::make_shared<Channel>(options.timeout);
  const char* chosen = std::getenv("EMBER_THREADS");
  if (channel_->job.cores > 0 && (chosen == nullptr || *chosen == '\0'))
    set_num_threads(std::min(get_num_threads(), channel_->job.cores));
}

ProcessGroup::~ProcessGroup() = default;

int ProcessGroup::rank() const { return channel_->job.rank; }
int ProcessGroup::size() const { return channel_->job.size; }
int ProcessGroup::local_rank() const { return channel_->job.local_rank; }
int ProcessGroup::local_size() const { return channel_->job.local_size; }

Device ProcessGroup::gpu() const {
  return Device::cuda(local_rank() % std::max(cuda_device_count(), 1));
}

std::int64_t ProcessGroup::bytes_sent() const { return Channel::bytes_sent(); }

void ProcessGroup::barrier() { channel_->rendezvous("barrier"); }

bool ProcessGroup::any(bool condition) {
  return std::ranges::count(channel_->rendezvous("any", condition ? "yes" : ""), "yes") > 0;
}

Variable ProcessGroup::broadcast(const Variable& x, int src) {
  static_cast<void>(argument("broadcast", x));
  if (src < 0 || src >= size()) fail("broadcast: rank {} is outside a group of {}", src, size());
  return gathered(*channel_, fmt::format("broadcast from rank {}", src), x, rank() == src)[src];
}

Variables ProcessGroup::all_gather(const Variable& x) {
  static_cast<void>(argument("all_gather", x));
  return gathered(*channel_, "all_gather", x, true);
}

Variable ProcessGroup::all_reduce(const Variable& x, ReduceOp op) {
  constexpr std::array names{"sum", "avg", "product", "min", "max"};
  constexpr std::array maps{Map::add, Map::add, Map::mul, Map::minimum, Map::maximum};
  const auto which = static_cast<std::size_t>(op);
  const Value& given = argument("all_reduce", x);
  if (op == ReduceOp::avg && !is_floating(x.dtype()))
    fail("all_reduce: avg takes floats, but got {}", x.dtype());
  if (x.is_sparse() && maps.at(which) != Map::add)
    fail("all_reduce: {} takes no sparse Variable", names.at(which));

  const Value own = x.is_sparse() ? Value(coalesced(given.sparse())) : given;
  const std::string operation =
      fmt::format("all_reduce ({}) of {} {} on {}", names.at(which), to_string(x.dtype()),
                  to_string(x.shape()), place_of(x));
  std::vector<Sparsity> sparsities;
  for (const std::string& payload :
       channel_->rendezvous(operation, to_payload<Sparsity>(std::array{Sparsity(own)})))
    sparsities.push_back(from_payload<Sparsity>(payload).at(0));

  Value total;
  if (std::ranges::all_of(sparsities, &Sparsity::is_sparse)) {
    total = all_reduce_sparse(*channel_, own, sparsities, own.signature());
  } else {
    total = own.is_sparse() ? densified(own.sparse()) : copied(own.tensor);
    all_reduce_in_place(*channel_, total.tensor, maps.at(which));
  }
  if (op == ReduceOp::avg) map_into(total.tensor, Map::div, {total.tensor, size()});
  return Variable(total);
}

data::Metrics ProcessGroup::all_reduce(const data::Metrics& metrics) {
  using Sums = std::array<double, 2>;  // of the weighted values, and of the weights
  std::string names;
  std::vector<Sums> sums;
  for (const auto& [name, pair] : metrics.state_dict()) {
    names.append(name).push_back('\0');
    sums.push_back({pair[0].item<double>(), pair[1].item<double>()});
  }
  const auto all_names = channel_->rendezvous("all_reduce of metrics", names);
  const auto all_sums = channel_->rendezvous("all_reduce of metrics", to_payload<Sums>(sums));

  // Each rank keeps its share of the weight, so the result can be added to and reduced again.
  std::map<std::string, Sums> totals;
  for (int peer = 0; peer < size(); ++peer) {
    std::string_view rest = all_names[peer];
    for (const Sums& theirs : from_payload<Sums>(all_sums[peer])) {
      Sums& total = totals[std::string(rest.substr(0, rest.find('\0')))];
      rest.remove_prefix(rest.find('\0') + 1);
      for (const int i : {0, 1}) total[i] += theirs[i] / size();
    }
  }
  StateDict state;
  for (const auto& [name, total] : totals) state[name] = from_values(total);
  data::Metrics reduced;
  reduced.load_state_dict(state);
  return reduced;
}

data::LoaderOptions ProcessGroup::shard(data::LoaderOptions options) {
  const std::array seed{options.seed ? *options.seed : drawn_loader_seed()};
  const std::string operation =
      fmt::format("shard (batch_size {}, shuffle {}, drop_last {}, shuffle_buffer {})",
                  options.batch_size, options.shuffle, options.drop_last, options.shuffle_buffer);
  options.seed = from_payload<std::uint64_t>(
                     channel_->rendezvous(operation, to_payload<std::uint64_t>(seed))[0])
                     .at(0);
  options.rank = rank();
  options.world_size = size();
  return options;
}

}  // namespace ember::distributed
