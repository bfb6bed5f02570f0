// Kernels on index arrays.

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/rows/tables.hpp"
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
namespace {

/// For ascending values: each search gallops on from the last answer.
template <class T, class Below>
void gallop(const T* keys, std::int64_t count, std::span<const T> values, std::int64_t* found) {
  std::int64_t low = 0;
  for (const T value : values) {
    std::int64_t reach = 1;
    for (; low + reach <= count && Below()(keys[low + reach - 1], value); reach *= 2) low += reach;
    *found++ = low =
        std::lower_bound(keys + low, keys + std::min(low + reach - 1, count), value, Below()) -
        keys;
  }
}

/// Binary searches without branches, several abreast, so that their loads overlap.
template <class T, class Below>
void bisect(const T* keys, std::int64_t count, std::span<const T> values, std::int64_t* found) {
  constexpr std::size_t abreast = 8;
  for (std::size_t first = 0; first < values.size(); first += abreast) {
    const std::size_t used = std::min(abreast, values.size() - first);
    std::array<T, abreast> wanted{};
    std::array<std::int64_t, abreast> low{};
    std::copy_n(values.data() + first, used, wanted.begin());
    for (std::int64_t left = count; left > 0; left /= 2) {
      for (std::size_t i = 0; i < abreast; ++i)
        low[i] += -static_cast<std::int64_t>(Below()(keys[low[i] + left / 2], wanted[i])) &
                  (left - left / 2);
    }
    std::copy_n(low.begin(), used, found + first);
  }
}

template <class T>
void count_below_in_rows(const Tensor& sorted, const Tensor& values, bool or_equal,
                         const Tensor& out) {
  const auto in_order = or_equal ? gallop<T, std::less_equal<>> : gallop<T, std::less<>>;
  const auto in_any_order = or_equal ? bisect<T, std::less_equal<>> : bisect<T, std::less<>>;
  const std::int64_t count = sorted.size(-1);
  const std::int64_t width = sorted.dim() == 1 ? values.numel() : values.size(-1);
  parallel_for(values.numel(), 4096, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const std::int64_t row = begin / width;
      const std::int64_t stop = std::min(end, (row + 1) * width);
      const std::span<const T> part(values.data<const T>() + begin, values.data<const T>() + stop);
      const bool ascends =
          std::ranges::adjacent_find(part, [](T a, T b) { return !(a <= b); }) == part.end();
      (ascends ? in_order : in_any_order)(sorted.data<const T>() + row * count, count, part,
                                          out.data<std::int64_t>() + begin);
      begin = stop;
    }
  });
}

}  // namespace

std::optional<BadIndex> CpuBackend::find_bad_index(const Tensor& indices, const IndexRule& rule) {
  const auto check = EMBER_FOR_TARGET(any_bad);
  const auto* data = indices.data<const std::int64_t>();
  std::atomic<bool> found = false;
  parallel_for(indices.numel(), 16384, [&](std::int64_t begin, std::int64_t end) {
    if (check(data, begin, end, rule)) found = true;
  });
  if (!found) return std::nullopt;
  std::int64_t position = 0;
  while (!check(data, position, position + 1, rule)) ++position;
  return BadIndex{position, data[position]};
}

bool CpuBackend::all_valid(std::span<const IndexCheck> checks) {
  std::atomic<bool> valid = true;
  for_each_table(
      checks, [](const IndexCheck& check) { return check.indices.numel(); },
      [&](const IndexCheck& check) {
        if (find_bad_index(check.indices, check.rule)) valid = false;
      });
  return valid;
}

void CpuBackend::count_below(const Tensor& sorted, const Tensor& values, bool or_equal,
                             const Tensor& out) {
  if (sorted.dtype() == DType::float32)
    return count_below_in_rows<float>(sorted, values, or_equal, out);
  if (sorted.dtype() == DType::float64)
    return count_below_in_rows<double>(sorted, values, or_equal, out);
  count_below_in_rows<std::int64_t>(sorted, values, or_equal, out);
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
