// Kernels on index arrays.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "framework/backend/cpu/rows/indices.cpp"
#include <hwy/foreach_target.h>

#include "framework/backend/cpu/vector/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ember::detail::cpu::HWY_NAMESPACE {
namespace {

/// Without branches, so that the compiler vectorises it.
bool any_bad(const std::int64_t* indices, std::int64_t begin, std::int64_t end,
             const IndexRule& rule) {
  const std::int64_t low = rule.low;
  const std::int64_t high = rule.high;
  const std::int64_t exempt = rule.exempt.value_or(0);
  const std::int64_t strict = rule.exempt ? 0 : 1;
  const auto bit = [](bool condition) -> std::int64_t { return condition ? 1 : 0; };
  std::int64_t bad = 0;
  for (std::int64_t i = begin; i < end; ++i) {
    bad |= (bit(indices[i] < low) | bit(indices[i] >= high)) & (bit(indices[i] != exempt) | strict);
  }
  if (rule.ascending) {
    for (std::int64_t i = std::max<std::int64_t>(begin, 1); i < end; ++i)
      bad |= bit(indices[i] < indices[i - 1]);
  }
  return bad != 0;
}

}  // namespace
}  // namespace ember::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ember::detail::cpu {

std::optional<BadIndex> CpuBackend::find_bad_index(const Tensor& indices, const IndexRule& rule) {
  const auto check = EMBER_FOR_TARGET(any_bad);
  const auto* data = indices.data<const std::int64_t>();
  if (!check(data, 0, indices.numel(), rule)) return std::nullopt;
  std::int64_t position = 0;
  while (!check(data, position, position + 1, rule)) ++position;
  return BadIndex{position, data[position]};
}

bool CpuBackend::all_valid(std::span<const IndexCheck> checks) {
  return std::ranges::none_of(checks, [this](const IndexCheck& check) {
    return find_bad_index(check.indices, check.rule).has_value();
  });
}

void CpuBackend::count_below(const Tensor& sorted, const Tensor& values, const Tensor& out) {
  const std::int64_t count = sorted.numel();
  parallel_for(
      values.numel(), 4096,
      [count, keys = sorted.data<const std::int64_t>(), wanted = values.data<const std::int64_t>(),
       found = out.data<std::int64_t>()](std::int64_t begin, std::int64_t end) {
        // Values often ascend, so the search gallops on from the last answer.
        for (std::int64_t i = begin, low = 0; i < end; ++i) {
          if (low > 0 && keys[low - 1] >= wanted[i]) low = 0;
          std::int64_t reach = 16;
          for (; low + reach < count && keys[low + reach] < wanted[i]; reach *= 2) low += reach;
          found[i] = low =
              std::lower_bound(keys + low, keys + std::min(low + reach, count), wanted[i]) - keys;
        }
      });
}

void CpuBackend::segment_ids(const Tensor& offsets, const Tensor& out) {
  const auto* starts = offsets.data<const std::int64_t>();
  auto* ids = out.data<std::int64_t>();
  const std::int64_t segments = offsets.numel();
  parallel_for(segments, 1024, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t segment = begin; segment < end; ++segment) {
      std::fill(ids + starts[segment],
                ids + (segment + 1 < segments ? starts[segment + 1] : out.numel()), segment);
    }
  });
}

}  // namespace ember::detail::cpu
#endif
