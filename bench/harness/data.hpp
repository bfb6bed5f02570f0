#pragma once

// Random data from one fixed stream, so that both programs see the same numbers.

#include <cstdint>
#include <vector>

namespace bench {

/// Goes back to the start of the stream.
void restart_data();

/// Uniform in [low, high).
[[nodiscard]] std::vector<float> uniform_values(std::int64_t count, double low, double high);

/// Uniform in [0, limit).
[[nodiscard]] std::vector<std::int64_t> uniform_ids(std::int64_t count, std::int64_t limit);

/// Ids as uneven as words in a text, with the common ones scattered over the table.
[[nodiscard]] std::vector<std::int64_t> skewed_ids(std::int64_t count, std::int64_t rows);

}  // namespace bench
