// The step of `tables-26-rowwise` on however many ranks run it, which share its 2048 samples.
// Prints the microseconds of a step, and the most that any rank holds (MB) and sends in one (kB).

#include <ember.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "bench/harness/data.hpp"

using namespace ember;

int main() {
  constexpr std::int64_t rows = 100'000;
  constexpr std::int64_t length = 4;
  constexpr int steps = 100;
  distributed::ProcessGroup group;
  const std::int64_t bags = 2048 / group.size();
  std::vector<nn::EmbeddingBagConfig> configs;
  std::vector<Variables> batches(16);
  for (int table = 0; table < 26; ++table) {
    configs.push_back({std::to_string(table), rows, 64, {.mode = BagMode::sum}});
    for (Variables& batch : batches)
      batch.push_back(from_values(bench::skewed_ids(2048 * length, rows))
                          .narrow(0, group.rank() * bags * length, bags * length)
                          .clone());
  }
  const distributed::ShardedEmbeddingBagCollection tables(configs, group);
  optim::RowwiseAdagrad optimizer(tables.parameters(), {.lr = 0.01});
  const Variables offsets(configs.size(), arange(bags) * length);
  const Variable gradient = randn({bags, tables.embedding_dim()});

  std::vector<double> times;
  const std::int64_t sent_before = group.bytes_sent();
  for (int step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    tables(batches[step % batches.size()], offsets).backward(gradient);
    optimizer.step();
    times.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }
  std::ranges::sort(times);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const Variable own =
      from_values({times[steps / 2], static_cast<double>(usage.ru_maxrss) * 1024e-6,
                   static_cast<double>(group.bytes_sent() - sent_before) * 1e-3 / steps});
  const auto most = group.all_reduce(own, distributed::ReduceOp::max).to_vector<double>();
  if (group.rank() == 0) std::printf("%.0f %.0f %.0f\n", most[0], most[1], most[2]);
}
