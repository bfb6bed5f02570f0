#include "framework/io/checkpoint/load_plan.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "framework/autograd/grad_mode.hpp"
#include "framework/autograd/variable/write.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/tensor/slabs.hpp"
#include "framework/io/checkpoint/plan_copies.hpp"
#include "framework/io/detail/elements.hpp"

namespace ember::detail {
namespace {

using Copy = LoadPlan::Copy;

constexpr const char* operation = "load_state_dict";

std::string form_of(const Variable& value, const Value& target) {
  const char* const dense = target.is_sparse() ? "is dense with shape " : "has shape ";
  return (value.is_sparse() ? "is sparse with shape " : dense) + to_string(value.shape());
}

[[noreturn]] void refuse(const IncompatibleKeys& keys, const StateDict& targets,
                         const StateDict& values) {
  std::string faults;
  for (const std::string& key : keys.missing_keys) faults += fmt::format("\n  {} is missing", key);
  for (const std::string& key : keys.unexpected_keys)
    faults += fmt::format("\n  {} is unexpected", key);
  for (const std::string& key : keys.misshapen_keys) {
    const Value& target = value_of(targets.at(key));
    faults += fmt::format(
        "\n  {} must be {} with shape {}, but {}", key, target.is_sparse() ? "sparse" : "dense",
        to_string(target.is_sparse() ? target.shape() : target.tensor.unsharded_shape()),
        form_of(values.at(key), target));
  }
  fail("{}: the state does not fit:{}", operation, faults);
}

std::uintptr_t first_address(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.bytes());
}

std::uintptr_t end_address(const Tensor& tensor) {
  return first_address(tensor) +
         static_cast<std::uintptr_t>(tensor.layout().reach() * size_of(tensor.dtype()));
}

/// Copies whose targets' address ranges overlap.
struct Cluster {
  std::uintptr_t first;
  std::uintptr_t end;
  std::vector<const Copy*> copies;
};

/// In the order of their addresses, which no two devices share.
std::vector<Cluster> clusters_of(std::span<const Copy> copies) {
  std::multimap<std::uintptr_t, const Copy*> by_address;
  for (const Copy& copy : copies) {
    if (copy.target.numel() > 0) by_address.emplace(first_address(copy.target), &copy);
  }
  std::vector<Cluster> clusters;
  for (const auto& [first, copy] : by_address) {
    if (clusters.empty() || clusters.back().end <= first) clusters.push_back({first, first, {}});
    clusters.back().end = std::max(clusters.back().end, end_address(copy->target));
    clusters.back().copies.push_back(copy);
  }
  return clusters;
}

/// A copy that the others would overwrite with something else, or null.
const Copy* find_conflict(const Cluster& cluster, const TensorSource& source) {
  const Copy& first = *cluster.copies[0];
  const DType dtype = first.target.dtype();
  const auto is_same = [&](const Copy* copy) { return copy->target.is_same_view(first.target); };
  if (std::ranges::all_of(cluster.copies, is_same)) {
    for (const Copy* copy : std::span(cluster.copies).subspan(1)) {
      if (!copy->value.is_same_view(first.value) &&
          !source.are_equal(first.value, copy->value, dtype))
        return copy;
    }
    return nullptr;
  }
  // Views such as a transpose: rehearse the copies in other memory.
  const Ref<Storage> stage =
      Storage::allocate(static_cast<std::int64_t>(cluster.end - cluster.first), Device::cpu());
  const auto staged = [&](const Tensor& target) {
    Layout layout = target.layout();
    layout.offset =
        static_cast<std::int64_t>(first_address(target) - cluster.first) / size_of(target.dtype());
    return Tensor(stage, target.dtype(), layout);
  };
  const auto elements = [&](const Copy* copy) {
    return value_of(source.load(Variable(copy->value))).tensor;
  };
  for (const Copy* copy : cluster.copies) copy_into(elements(copy), staged(copy->target));
  for (const Copy* copy : cluster.copies) {
    if (!have_same_bits(elements(copy), staged(copy->target), copy->target.dtype())) return copy;
  }
  return nullptr;
}

/// Sparse targets, whose patterns and splits are loaded with their values.
class SparseLoads {
 public:
  void add(const std::string& key, const Variable& target, const Variable& value) {
    const auto [tied, is_new] =
        loads_.try_emplace(&target.state(), Load{key, target, value.detach()});
    if (!is_new && !are_equal(value_of(tied->second.value).sparse(), value_of(value).sparse())) {
      fail("{}: {} and {} are tied, but the state has different values for them", operation,
           tied->second.key, key);
    }
  }

  void operator()() const {
    const NoGrad no_grad;
    for (const auto& entry : loads_) write(operation, entry.second.target, entry.second.value);
  }

 private:
  struct Load {
    std::string key;
    Variable target;
    Variable value;
  };

  static bool are_equal(const SparseTensor& a, const SparseTensor& b) {
    const auto same = [](const Tensor& x, const Tensor& y) {
      return x.shape() == y.shape() && have_same_bits(x, y, x.dtype());
    };
    return same(a.pattern->indices, b.pattern->indices) && same(a.values, b.values);
  }

  std::map<const State*, Load> loads_;
};

}  // namespace

bool fits(const Tensor& value, const Tensor& target) {
  const Shard* const given = value.shard();
  if (given == nullptr) return value.shape() == target.unsharded_shape();
  return value.shape() == target.shape() && value.unsharded_shape() == target.unsharded_shape() &&
         (target.shard() == nullptr || target.shard()->first_row() == given->first_row());
}

std::int64_t LoadPlan::Copy::first_row() const {
  return target.shard() != nullptr && value.shard() == nullptr ? target.shard()->first_row() : 0;
}

bool have_same_bits(const Tensor& a, const Tensor& b, DType dtype) {
  bool same = true;
  for_each_slab(a.shape(), slab_elements, [&](const Slab& slab) {
    same = same && HostBytes(Variable(converted(slab.of(a), dtype))).view() ==
                       HostBytes(Variable(converted(slab.of(b), dtype))).view();
  });
  return same;
}

bool TensorSource::are_equal(const Tensor& a, const Tensor& b, DType dtype) const {
  return have_same_bits(a, b, dtype);
}

void LoadPlan::check_ties(const TensorSource& source, bool strict) const {
  for (const Cluster& cluster : clusters_of(copies)) {
    const Copy* conflict = cluster.copies.size() > 1 ? find_conflict(cluster, source) : nullptr;
    if (conflict == nullptr) continue;
    const Copy* other = cluster.copies[conflict == cluster.copies[0] ? 1 : 0];
    const std::string message = fmt::format(
        "{}: {} and {} are tied, but the state has different values for them; leave one out, or "
        "untie them",
        operation, other->key, conflict->key);
    if (strict) throw Error(message);
    warn_once("tied " + conflict->key, message);
  }
}

void LoadPlan::run() {
  // A value may be a view of a target, and must then be read before that changes.
  const std::vector<Cluster> clusters = clusters_of(copies);
  for (Copy& copy : copies) {
    if (copy.target.shard() != nullptr)
      copy.value = copy.value.narrow(0, copy.first_row(), copy.target.size(0));
    if (copy.value.numel() == 0) continue;
    const auto next =
        std::ranges::upper_bound(clusters, first_address(copy.value), {}, &Cluster::end);
    if (next != clusters.end() && next->first < end_address(copy.value))
      copy.value = copied(copy.value);
  }
  for (const Copy& copy : copies) {
    copy.target.storage().bump_version();
    copy_into(copy.value, copy.target);
  }
  finish();
}

LoadPlan plan_copies(const StateDict& targets, const StateDict& values, const StateDict& optional,
                     IncompatibleKeys* skipped) {
  IncompatibleKeys keys;
  LoadPlan plan;
  std::multimap<std::uintptr_t, Tensor> filled;
  SparseLoads sparse;
  for (const auto& [key, target] : targets) {
    const Tensor& elements = value_of(target).tensor;
    check_writable(operation, elements);
    const auto given = values.find(key);
    if (given == values.end() || !given->second.defined()) {
      if (!optional.contains(key)) keys.missing_keys.push_back(key);
      continue;
    }
    const Variable& value = given->second;
    const bool is_wrapped = target.dim() == 0 && value.shape() == Shape{1};  // as PyTorch allows
    const Tensor& tensor = value_of(value).tensor;
    const bool has_shape =
        target.is_sparse() ? value.shape() == target.shape() : is_wrapped || fits(tensor, elements);
    if (value.is_sparse() != target.is_sparse() || !has_shape) {
      keys.misshapen_keys.push_back(key);
      continue;
    }
    if (target.is_sparse()) {
      sparse.add(key, target, value);
    } else {
      plan.copies.push_back({key, is_wrapped ? tensor.select(0, 0) : tensor, elements});
    }
    filled.emplace(first_address(elements), elements);
  }
  plan.finish = std::move(sparse);
  // Files from Python often hold tied weights under one of their names.
  std::erase_if(keys.missing_keys, [&](const std::string& key) {
    const Tensor& wanted = value_of(targets.at(key)).tensor;
    const auto [first, last] = filled.equal_range(first_address(wanted));
    return std::any_of(first, last, [&](const auto& other) {
      return other.second.shares_storage(wanted) && other.second.is_same_view(wanted);
    });
  });
  for (const auto& entry : values) {
    if (!targets.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }
  if (skipped != nullptr) {
    *skipped = std::move(keys);
  } else if (!keys.empty()) {
    refuse(keys, targets, values);
  }
  return plan;
}

}  // namespace ember::detail
