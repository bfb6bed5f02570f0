// The sum of any number of terms, a tile at a time, so that the partial sums stay in cache.

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/elementwise/add_n_kernels.hpp"
#include "framework/backend/cpu/elementwise/tile_operand.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Terms = std::span<const Tensor>;

/// The fewest elements per task, of all terms together.
constexpr std::int64_t grain = 65536;

/// The operands of each term's plan. `guide` has the same strides in all, so all are tiled alike.
enum Operand : std::uint8_t { result, guide, term };

void set_guide(SmallBlockVector<LoopPlan>& plans) {
  const auto transposed =
      std::ranges::find_if(plans, [](const LoopPlan& plan) { return transposed_axis(plan) != 0; });
  if (transposed == plans.end()) return;
  for (LoopPlan& plan : plans) {
    for (int axis = 0; axis < plan.rank; ++axis)
      plan.axes[axis].strides[guide] = transposed->axes[axis].strides[term];
  }
}

/// A plan for each term, all with the same axes: the result's, merged where every term allows it.
SmallBlockVector<LoopPlan> plans_for(Terms terms, const Tensor& out) {
  SmallBlockVector<Strides> strides;
  for (const Tensor& tensor : terms) strides.push_back(tensor.layout().expand(out.shape()).strides);

  SmallBlockVector<LoopPlan> plans(terms.size());
  const Dims order = out.layout().dims_by_stride();
  std::int64_t inner = -1;
  for (int i = order.size() - 1; i >= 0; --i) {
    const std::int64_t dim = order[i];
    if (out.shape()[dim] == 1) continue;
    const auto continues = [&](const Strides& s) {
      return s[dim] == s[inner] * out.shape()[inner];
    };
    const bool merges =
        inner >= 0 && continues(out.strides()) && std::ranges::all_of(strides, continues);
    for (std::size_t k = 0; k < plans.size(); ++k) {
      LoopPlan& plan = plans[k];
      if (inner >= 0 && !merges) ++plan.rank;
      LoopPlan::Axis& axis = plan.axes[plan.rank - 1];
      axis.extent *= out.shape()[dim];
      if (!merges) axis.strides = {out.strides()[dim], 0, strides[k][dim]};
    }
    inner = dim;
  }
  set_guide(plans);
  return plans;
}

class SumLoop {
 public:
  /// `parts` holds one part of the loop, as each term sees it.
  SumLoop(DType work, Terms terms, const Tensor& out, std::span<const LoopPart> parts)
      : kernel_(sum_kernel(work)), negative_zero_(-0.0, work) {
    for (std::size_t k = 0; k < terms.size(); ++k) {
      const Tiling& tiling = tilings_.emplace_back(parts[k].plan);
      operands_.emplace_back(terms[k], TileOperand::Role::input, work, parts[k], tiling, term);
    }
    out_ = TileOperand(out, TileOperand::Role::result, work, parts[0], tilings_[0], result);
  }

  void run() const {
    parallel_for(tilings_[0].outer.count(),
                 ceil_div(grain, tilings_[0].size * std::ssize(operands_)),
                 [this](std::int64_t begin, std::int64_t end) { run_tiles(begin, end); });
  }

 private:
  struct Buffers {
    TileOperand::Staged staged[SumStrip::width];
    TileBuffer sums;
    TileBuffer spare;
  };

  void run_tiles(std::int64_t begin, std::int64_t end) const {
    Buffers buffers;
    SmallBlockVector<LoopCursor> cursors;
    cursors.reserve(tilings_.size());
    for (const Tiling& tiling : tilings_) cursors.emplace_back(tiling.outer, 0, begin);
    for (std::int64_t tile = begin; tile < end; ++tile) {
      add_tile(cursors, buffers);
      for (LoopCursor& cursor : cursors) cursor.advance();
    }
  }

  /// Only the last call of the kernel writes to the result, which may therefore be a term.
  void add_tile(std::span<const LoopCursor> cursors, Buffers& buffers) const {
    const std::int64_t offset = cursors[0].offset(result);
    SumStrip strip{.out = buffers.sums.bytes, .count = tilings_[0].size_at(cursors[0])};
    for (std::size_t next = 0; next < operands_.size();) {
      for (int slot = next == 0 ? 0 : 1; slot < SumStrip::width; ++slot, ++next) {
        const bool is_term = next < operands_.size();
        strip.masks[slot] = is_term ? operands_[next].mask() : Strip::constant;
        strip.terms[slot] = is_term ? operands_[next].fetch(cursors[next].offset(term), strip.count,
                                                            buffers.staged[slot], buffers.spare)
                                    : negative_zero_.bytes;
      }
      if (next >= operands_.size() && out_.is_direct()) strip.out = out_.at(offset);
      kernel_(strip);
      strip.terms[0] = strip.out;
      strip.masks[0] = Strip::advancing;
    }
    out_.write_back(static_cast<const std::byte*>(strip.out), offset, strip.count, buffers.spare);
  }

  SumKernel kernel_;
  Splat negative_zero_;  ///< -0 changes no number that it is added to, whereas 0 would change -0
  SmallBlockVector<Tiling> tilings_;
  SmallBlockVector<TileOperand> operands_;
  TileOperand out_;
};

}  // namespace

void CpuBackend::add_n(DType compute, Terms terms, const Tensor& out) {
  if (out.numel() == 0) return;
  if (terms.size() == 1 && compute == out.dtype() && compute == terms[0].dtype())
    return copy(terms[0], out);
  const DType work = compute == DType::boolean ? DType::int32 : widened(compute);
  SmallBlockVector<SmallBlockVector<LoopPart>> parts;  // by part, then by term
  for (const LoopPlan& plan : plans_for(terms, out)) {
    const SmallBlockVector<LoopPart> own = block_transposes(plan);
    parts.resize(own.size());
    for (std::size_t i = 0; i < own.size(); ++i) parts[i].push_back(own[i]);
  }
  for (const SmallBlockVector<LoopPart>& part : parts) SumLoop(work, terms, out, part).run();
}

}  // namespace ember::detail::cpu
