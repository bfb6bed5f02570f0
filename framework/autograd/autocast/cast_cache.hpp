#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "framework/core/tensor/tensor.hpp"

namespace ember::detail {

/// A bfloat16 copy, which the profiler sees as a call of `to`.
[[nodiscard]] Tensor to_bfloat16(const Tensor& tensor);

/// The bfloat16 copies of weights. It goes by address, so all views of a weight share its copy, and
/// it holds at most one copy of any element.
class CastCache {
 public:
  /// `block` is 1-D, contiguous and not empty. Nothing may write to the result.
  [[nodiscard]] Tensor cast(const Tensor& block);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    explicit Entry(const Tensor& block);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { source.storage().count_cache_owners(-1); }

    /// Whether the source is unchanged, and anyone is left to ask for it.
    [[nodiscard]] bool is_live() const;

    Tensor source;  ///< held, so that no other tensor gets its address
    std::uint64_t version;
    Tensor copy;
  };

  void evict();

  std::map<const std::byte*, Entry> entries_;  ///< by where their sources start; none overlap
  std::size_t misses_ = 0;                     ///< since the last eviction
};

}  // namespace ember::detail
