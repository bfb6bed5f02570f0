#include "framework/distributed/sharding/placement.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace ember::detail {

std::vector<std::vector<std::int64_t>> place_tables(std::span<const Shape> tables, int ranks) {
  const auto size_of_table = [&](std::size_t table) {
    return static_cast<double>(tables[table][0]) * static_cast<double>(tables[table][1]);
  };
  std::vector<std::size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t table) { return std::pair(-size_of_table(table), table); });
  double share = 0;
  for (const std::size_t table : order) share += size_of_table(table) / ranks;

  std::vector<std::vector<std::int64_t>> bounds(tables.size(),
                                                std::vector<std::int64_t>(ranks + 1));
  std::vector<double> rooms(ranks, share);
  std::vector<std::size_t> too_large;
  for (const std::size_t table : order) {
    const auto emptiest = std::ranges::max_element(rooms);
    if (size_of_table(table) > *emptiest + share / 10) {
      too_large.push_back(table);
      continue;
    }
    *emptiest -= size_of_table(table);
    std::fill(bounds[table].begin() + (emptiest - rooms.begin()) + 1, bounds[table].end(),
              tables[table][0]);
  }

  // Laid end to end over the rooms, each has few owners. Every owner costs a pooled row for each
  // bag.
  for (double& room : rooms) room = std::max(room, 0.0);
  std::partial_sum(rooms.begin(), rooms.end(), rooms.begin());
  double rest = 0;
  for (const std::size_t table : too_large) rest += size_of_table(table);
  for (double start = 0; const std::size_t table : too_large) {
    const std::int64_t rows = tables[table][0];
    for (int rank = 0; rank < ranks; ++rank) {
      const double end =
          (rest * rooms[rank] / rooms.back() - start) / static_cast<double>(tables[table][1]);
      bounds[table][rank + 1] = end + 2 >= static_cast<double>(rows)
                                    ? rows
                                    : std::max<std::int64_t>(4 * std::llround(end / 4), 0);
    }
    start += size_of_table(table);
  }
  return bounds;
}

std::vector<int> owners_of(std::span<const std::int64_t> bounds) {
  std::vector<int> owners;
  for (int rank = 0; rank + 1 < std::ssize(bounds); ++rank) {
    if (bounds[rank] < bounds[rank + 1]) owners.push_back(rank);
  }
  if (owners.empty()) owners.push_back(0);
  return owners;
}

}  // namespace ember::detail
