// Measures what this machine can do on all cores: arithmetic, and bandwidth to its last-level cache
// and to memory. Each figure is the best of several loops and many tries.

#include <ember.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace ember;

namespace {

using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
constexpr std::int64_t lanes = sizeof(Vector) / sizeof(float);

/// The most billions of units a second, where each call of `work` does so many.
double best_rate(double units, FunctionRef<void()> work) {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (const auto end = Clock::now() + std::chrono::seconds(3); Clock::now() < end;) {
    const auto start = Clock::now();
    work();
    best = std::max(best,
                    units / std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  return best;
}

void keep(const Vector& value) { asm volatile("" : : "m"(value)); }

double arithmetic() {
  constexpr std::int64_t rounds = 1 << 20;
  constexpr int chains = 12;  // enough to hide the latency of a multiply-add
  const int threads = get_num_threads();
  return best_rate(2.0 * lanes * chains * rounds * threads, [&] {
    parallel_for(threads, 1, [](std::int64_t thread, std::int64_t /*end*/) {
      Vector sums[chains] = {};
      for (int i = 0; i < chains; ++i) sums[i] += static_cast<float>(thread + i);
      for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
        for (Vector& sum : sums) sum = sum * 0.999F + 0.5F;
      }
      Vector total = {};
      for (const Vector& sum : sums) total += sum;
      keep(total);
    });
  });
}

/// Of reading, adding and updating in place, in three arrays of so many bytes.
double bandwidth(std::int64_t bytes) {
  const std::int64_t count = bytes / std::int64_t{sizeof(Vector)};
  const Variable rows = ones({3, count * lanes});
  const Span<float> all = rows.span<float>();
  auto* const a = reinterpret_cast<Vector*>(all.data());
  Vector* const b = a + count;
  Vector* const c = b + count;
  const auto rate = [&](double arrays, auto loop) {
    return best_rate(arrays * static_cast<double>(bytes), [&] { parallel_for(count, loop); });
  };
  const auto read = [=](std::int64_t begin, std::int64_t end) {
    Vector sum = {};
    for (std::int64_t i = begin; i < end; ++i) sum += a[i] + b[i] + c[i];
    keep(sum);
  };
  const auto add = [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) c[i] = a[i] + b[i];
  };
  const auto update = [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) c[i] += a[i] + b[i];
  };
  // Ember's own addition writes large results past the cache, which plain loops cannot.
  const double streaming = best_rate(3.0 * static_cast<double>(bytes),
                                     [&] { ember::add(rows[0], rows[1], {.out = rows[2]}); });
  return std::max({streaming, rate(3, read), rate(3, add), rate(4, update)});
}

}  // namespace

int main() {
  std::printf("arithmetic\t%.0f\n", arithmetic());
  std::printf("cache\t%.0f\n", bandwidth(4 << 20));
  std::printf("memory\t%.0f\n", bandwidth(256 << 20));
}
