#include "framework/distributed/training/replicas.hpp"

#include <algorithm>

#include "framework/core/fail.hpp"
#include "framework/distributed/group/collectives.hpp"

namespace ember::detail {
namespace {

/// Each entry ends with a null character.
void describe(std::string& entries, const char* kind, const NamedVariables& named) {
  for (const auto& [name, x] : named) {
    entries +=
        fmt::format("the {} \"{}\" ({}{} {} on {})", kind, name, x.is_sparse() ? "sparse " : "",
                    to_string(x.dtype()),
                    to_string(x.is_sparse() ? x.shape() : value_of(x).tensor.unsharded_shape()),
                    x.device().is_cpu() ? "the CPU" : "a GPU");
    entries += '\0';
  }
}

void check_alike(const std::string& first, const std::string& other, int rank) {
  if (first == other) return;
  const auto agreed = std::string_view(first.begin(), std::ranges::mismatch(first, other).in1);
  const std::size_t entry = agreed.rfind('\0') + 1;  // or 0, if there is none
  const auto shown = [&](const std::string& all) {
    return entry < all.size() ? &all[entry] : "nothing more";
  };
  fail("DataParallel: the models differ: rank 0 has {}, where rank {} has {}", shown(first), rank,
       shown(other));
}

}  // namespace

void make_replicas(Channel& channel, const nn::Module& model) {
  NamedVariables named = model.named_parameters();
  const NamedVariables buffers = model.named_buffers();
  std::string entries;
  describe(entries, "parameter", named);
  describe(entries, "buffer", buffers);
  const std::vector<std::string> models = channel.rendezvous("DataParallel's start", entries);
  for (int rank = 1; rank < channel.job.size; ++rank) check_alike(models[0], models[rank], rank);

  named.insert(named.end(), buffers.begin(), buffers.end());
  std::vector<Tensor> tensors;
  for (const auto& [name, x] : named) {
    if (x.is_sparse())
      fail("DataParallel: \"{}\" is sparse; only the gradients of a model may be", name);
    if (!is_shard(x)) tensors.push_back(value_of(x).tensor);
  }
  broadcast_from_root(channel, tensors);
}

}  // namespace ember::detail
