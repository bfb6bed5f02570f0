#include "framework/autograd/autocast/cast_cache.hpp"

#include <iterator>

#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/profile_scope.hpp"

namespace ember::detail {
namespace {

const std::byte* end_of(const Tensor& block) {
  return block.bytes() + block.numel() * size_of(block.dtype());
}

}  // namespace

Tensor to_bfloat16(const Tensor& tensor) {
  const ProfileOperation profiled("to");
  return converted(tensor, DType::bfloat16);
}

CastCache::Entry::Entry(const Tensor& block)
    : source(block), version(block.storage().version()), copy(to_bfloat16(block)) {
  source.storage().count_cache_owners(1);
}

bool CastCache::Entry::is_live() const {
  return source.storage().version() == version && !source.storage().is_owned_only_by_caches();
}

Tensor CastCache::cast(const Tensor& block) {
  // A mutable span, or the owner of borrowed memory, writes without changing the version.
  if (block.storage().has_writers() || block.storage().is_borrowed()) return to_bfloat16(block);

  auto first = entries_.upper_bound(block.bytes());
  if (first != entries_.begin()) {
    const Entry& before = std::prev(first)->second;
    if (before.source.shares_storage(block) && before.version == block.storage().version() &&
        end_of(block) <= end_of(before.source)) {
      return before.copy.narrow(0, block.layout().offset - before.source.layout().offset,
                                block.numel());
    }
    if (before.source.may_overlap(block)) --first;
  }
  entries_.erase(first, entries_.lower_bound(end_of(block)));
  evict();
  return entries_.try_emplace(block.bytes(), block).first->second.copy;
}

/// A scope may span a whole training run. A miss pays for checking at most 32 entries, on average.
void CastCache::evict() {
  if (32 * ++misses_ < entries_.size()) return;
  misses_ = 0;
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.is_live(); });
}

}  // namespace ember::detail
