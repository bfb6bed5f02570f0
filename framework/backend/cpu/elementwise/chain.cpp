// Chains and epilogues: who runs a `TileProgram` on which elements, and with what memory.

#include <algorithm>
#include <numeric>

#include "framework/backend/cpu/elementwise/tile_program.hpp"
#include "framework/backend/cpu/fuser.hpp"
#include "framework/backend/cpu/reduce/banded_sum.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/memory/allocator.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

/// The most elements in one panel, and in all together, which should fit in L2.
constexpr std::int64_t longest_panel = 65536;
constexpr std::int64_t panels_capacity = 4 * longest_panel;

/// Calls `body` with `bytes` of aligned memory. Only the sums of large chains outgrow the stack.
template <class Body>
void with_memory(std::int64_t bytes, const Body& body) {
  alignas(widest_vector) std::byte stack[49152];
  if (bytes <= std::ssize(stack)) return body(stack);
  body(Scratch<std::byte>(bytes).data());
}

/// The shortest range that holds whole bands of this sum and whole ranges of `length`, or else 0.
std::int64_t common_panel(std::int64_t length, const Chain::Sum& sum) {
  const std::int64_t numel = sum.input.numel();
  if (sum.plan.kind != Reduce::Kind::sum && sum.plan.kind != Reduce::Kind::mean) return 0;
  if (numel == 0 || length > longest_panel) return 0;
  return std::min(std::lcm(length, BandedSum(sum, sum.out.dtype()).band()), numel);
}

class EmptyChain final : public PreparedKernel {
 public:
  void run() override {}
};

/// Computes a panel's length of elements at a time, and then hands them to the sums.
class PreparedChain final : public PreparedKernel {
 public:
  explicit PreparedChain(const Chain& chain) : numel_(chain.numel) {
    std::vector<LoweringOptions::Tap> taps;
    std::int64_t bands = 1;
    for (const Chain::Sum& sum : chain.sums) {
      bands = common_panel(bands, sum);
      if (bands == 0) fail("a chain cannot take this sum of shape {}", sum.input);
      sums_.push_back({BandedSum(sum, chain.links.at(sum.link).dtype), partials_bytes_});
      const BandedSum& added = sums_.back().sum;
      partials_bytes_ += ceil_div(added.partials_bytes(), widest_vector) * widest_vector;
      taps.push_back({sum.link, added.dtype()});
    }
    panel_ = std::min(ceil_div(2 * tile_capacity, bands) * bands, numel_);
    program_ = lower_links(chain, {.taps = taps, .panel = panel_, .may_stream = true});
    grain_ = ceil_div(program_.grain, panel_) * panel_;
  }

  void run() override {
    if (sums_.empty()) return run_tasks(nullptr);
    with_memory(partials_bytes_, [&](std::byte* partials) {
      run_tasks(partials);
      const auto finish = [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) sums_[i].sum.finish(partials + sums_[i].offset);
      };
      if (numel_ <= 2 * longest_panel) return finish(0, std::ssize(sums_));
      parallel_for(std::ssize(sums_), 1, finish);
    });
  }

 private:
  struct PlacedSum {
    BandedSum sum;
    std::int64_t offset;  ///< of its partial results
  };

  void run_tasks(std::byte* partials) const {
    const auto task = [&](std::int64_t begin, std::int64_t end) { run_task(begin, end, partials); };
    if (numel_ <= grain_) return task(0, numel_);
    parallel_for(numel_, grain_, task);
  }

  void run_task(std::int64_t begin, std::int64_t end, std::byte* partials) const {
    with_memory(program_.frame_bytes, [&](std::byte* frame) {
      if (sums_.empty()) return program_.run(begin, end - begin, frame);
      for (std::int64_t first = begin; first < end; first += panel_) {
        const std::int64_t count = std::min(panel_, end - first);
        program_.run(first, count, frame);
        for (std::size_t i = 0; i < sums_.size(); ++i) {
          sums_[i].sum.take(program_.tapped(i, first, frame), first, count,
                            partials + sums_[i].offset);
        }
      }
    });
  }

  std::int64_t numel_;
  std::int64_t panel_ = 0;
  std::int64_t grain_ = 0;
  std::int64_t partials_bytes_ = 0;
  std::vector<PlacedSum> sums_;
  TileProgram program_;
};

class ChainEpilogue final : public Epilogue {
 public:
  explicit ChainEpilogue(const Chain& chain)
      : program_(chain.numel > 0 ? lower_links(chain, {}) : TileProgram()) {}

  void apply(std::int64_t first, std::int64_t length, std::int64_t rows,
             std::int64_t pitch) const override {
    with_memory(program_.frame_bytes, [&](std::byte* frame) {
      for (std::int64_t row = 0; row < rows; ++row)
        program_.run(first + row * pitch, length, frame);
    });
  }

 private:
  TileProgram program_;
};

}  // namespace

bool CpuFuser::suits_chain(const Tensor& input, const Shape& shape) const {
  return shape.numel() == 0 || FlatReader(input.expand(shape)).is_fast();
}

bool CpuFuser::suits_chain(const Chain::Sum& sum, std::span<const Chain::Sum> others) const {
  std::int64_t panel = common_panel(1, sum);
  for (const Chain::Sum& other : others) panel = common_panel(panel, other);
  return panel > 0 && panel <= longest_panel && panel * (std::ssize(others) + 1) <= panels_capacity;
}

std::unique_ptr<PreparedKernel> CpuFuser::chain(const Chain& chain) const {
  if (chain.numel == 0 && chain.sums.empty()) return std::make_unique<EmptyChain>();
  return std::make_unique<PreparedChain>(chain);
}

std::shared_ptr<const Epilogue> CpuFuser::epilogue(const Chain& chain) const {
  if (!chain.sums.empty()) return nullptr;
  return std::make_shared<ChainEpilogue>(chain);
}

}  // namespace ember::detail::cpu
