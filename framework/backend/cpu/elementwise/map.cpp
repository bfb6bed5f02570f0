// The elementwise driver. It tiles the loop, and packs each operand's tile into a contiguous strip
// if need be. So one kernel per formula serves every broadcast, layout and mix of dtypes.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "framework/backend/common/backwards.hpp"
#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/elementwise/map_work.hpp"
#include "framework/backend/cpu/elementwise/tile_operand.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Inputs = std::span<const MapInput>;

/// The elements per task. There is no default, so the compiler asks for each new map's.
std::int64_t grain_for(Map map) {
  using enum Map;
  // clang-format off
  switch (map) {
    // A few instructions per vector, so bound by memory.
    case identity: case neg: case abs: case sign: case square: case reciprocal: case sqrt:
    case rsqrt: case floor: case ceil: case round: case trunc: case add: case add_four:
    case add_scaled: case sub: case mul: case div: case div_trunc: case maximum: case minimum:
    case clamp: case where: case lerp: case eq: case ne: case lt: case le: case gt: case ge:
    case logical_not: case logical_and: case logical_or: case isnan: case isinf: case isfinite:
    case relu: case leaky_relu: case relu_backward: case tanh_backward: case sigmoid_backward:
    case weighted: case nan_to_num: case bitwise_not: case bitwise_and: case bitwise_or:
    case bitwise_xor: case left_shift: case right_shift: case cube: case hardsigmoid:
    case hardswish: case leaky_relu_backward: case hardswish_backward: case clamp_backward:
    case huber:
      return 32768;
    // A polynomial or an exact remainder, so bound by arithmetic.
    case floor_divide: case remainder: case fmod: case pow: case exp: case expm1: case log:
    case log1p: case log2: case sin: case cos: case tan: case erf: case erfc: case atan2:
    case logaddexp: case tanh: case sigmoid: case logsigmoid: case silu: case gelu: case gelu_tanh:
    case elu: case softplus: case silu_backward: case gelu_backward: case gelu_tanh_backward:
    case log10: case asin: case acos: case atan: case sinh: case cosh: case erfinv: case lgamma:
    case xlogy: case digamma: case elu_backward: case softplus_backward: case logistic_loss:
      return 8192;
    // A loop for each element.
    case polygamma:
      return 1024;
    case count: break;
  }
  // clang-format on
  fail("there is no elementwise function number {}", static_cast<int>(map));
}

bool should_stream(Inputs inputs, const Tensor& out) {
  return out.numel() * size_of(out.dtype()) >= streaming_bytes &&
         std::ranges::none_of(inputs, [&](const MapInput& input) {
           return input.tensor != nullptr && input.tensor->bytes() == out.bytes();
         });
}

/// The common case needs no plan: every operand is a number, or as contiguous as the result.
bool run_flat(const MapWork& work, Inputs inputs, const Tensor& out) {
  const auto is_flat = [&](const Tensor& tensor) {
    return tensor.is_contiguous() && tensor.dtype() == work.dtype && tensor.numel() == out.numel();
  };
  if (work.kernel == nullptr || !is_flat(out)) return false;

  const std::int64_t size = size_of(work.dtype);
  Splat constants[max_map_inputs];
  Strip whole{.out = out.bytes(), .count = out.numel()};
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Tensor* tensor = inputs[k].tensor;
    if (tensor != nullptr && is_flat(*tensor)) {
      whole.inputs[k] = tensor->bytes();
      whole.masks[k] = Strip::advancing;
    } else if (tensor == nullptr || tensor->numel() == 1) {
      const Scalar value =
          tensor == nullptr ? inputs[k].number : value_at(tensor->bytes(), tensor->dtype());
      constants[k] = Splat(value, work.dtype);
      whole.inputs[k] = constants[k].bytes;
    } else {
      return false;
    }
  }
  if (whole.count <= work.grain) {
    work.kernel(whole);
    return true;
  }
  whole.streaming = should_stream(inputs, out) && is_vector_aligned(whole.out);
  parallel_for(whole.count, work.grain, [&](std::int64_t begin, std::int64_t end) {
    Strip strip = whole;
    strip.out = out.bytes() + begin * size;
    strip.count = end - begin;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      strip.inputs[k] =
          static_cast<const std::byte*>(whole.inputs[k]) + (begin & whole.masks[k]) * size;
    }
    work.kernel(strip);
    if (strip.streaming) hwy::FlushStream();
  });
  return true;
}

/// Neither does a copy or a conversion between contiguous tensors, which goes straight there.
bool copy_flat(const MapWork& work, Inputs inputs, const Tensor& out) {
  const Tensor* const from = work.kernel == nullptr ? inputs[0].tensor : nullptr;
  if (from == nullptr || out.dtype() != work.dtype || from->numel() != out.numel() ||
      !from->is_contiguous() || !out.is_contiguous()) {
    return false;
  }
  const ConvertKernel kernel =
      from->dtype() == out.dtype() ? nullptr : convert_kernel(from->dtype(), out.dtype());
  parallel_for(out.numel(), work.grain, [&](std::int64_t begin, std::int64_t end) {
    const std::byte* const source = from->bytes() + begin * size_of(from->dtype());
    std::byte* const target = out.bytes() + begin * size_of(out.dtype());
    if (kernel != nullptr) return kernel(source, target, end - begin);
    std::memmove(target, source, static_cast<std::size_t>((end - begin) * size_of(out.dtype())));
  });
  return true;
}

/// Nor does filling a contiguous tensor with a number.
bool fill_flat(const MapWork& work, Inputs inputs, const Tensor& out) {
  if (work.kernel != nullptr || inputs[0].tensor != nullptr || out.dtype() != work.dtype ||
      !out.is_contiguous()) {
    return false;
  }
  const Splat value(inputs[0].number, work.dtype);
  const std::int64_t size = size_of(work.dtype);
  const BlockKernel move = block_kernel(size);
  parallel_for(out.numel(), work.grain, [&](std::int64_t begin, std::int64_t end) {
    move({value.bytes, {0, 0}, out.bytes() + begin * size, {}, 1, end - begin});
  });
  return true;
}

/// Whether the kernel had better take the rows where they lie. Short ones are joined into tiles.
bool suits_rows(const MapWork& work, Inputs inputs, const Tensor& out, const LoopPlan& plan) {
  constexpr std::int64_t shortest_row = 64;
  const auto& [length, steps] = plan.axes[0];
  if (work.kernel == nullptr || length < shortest_row || out.dtype() != work.dtype || steps[0] != 1)
    return false;
  bool tiles_gain = 2 * length <= tile_capacity && plan.axes[1].strides[0] == length;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const std::int64_t step = steps[k + 1];
    const std::int64_t pitch = plan.axes[1].strides[k + 1];
    if (inputs[k].tensor != nullptr && (inputs[k].tensor->dtype() != work.dtype || step > 1))
      return false;
    tiles_gain = tiles_gain && (pitch == 0 || pitch == step * length);  // it is packed at most once
  }
  return !tiles_gain;
}

void run_rows(const MapWork& work, Inputs inputs, const Tensor& out, const LoopPlan& plan) {
  const std::int64_t length = plan.axes[0].extent;
  const std::int64_t size = size_of(work.dtype);
  const std::int64_t lanes = widest_vector / size;
  const BlockKernel move = block_kernel(size);
  const bool streaming = should_stream(inputs, out);
  parallel_for(out.numel(), work.grain, [&](std::int64_t begin, std::int64_t end) {
    Splat constants[max_map_inputs];
    const std::byte* firsts[max_map_inputs] = {};
    std::byte* const target = out.bytes();
    Strip strip;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      strip.inputs[k] = constants[k].bytes;
      strip.masks[k] = plan.axes[0].strides[k + 1] == 0 ? Strip::constant : Strip::advancing;
      if (inputs[k].tensor != nullptr) firsts[k] = inputs[k].tensor->bytes();
      if (inputs[k].tensor == nullptr) constants[k] = Splat(inputs[k].number, work.dtype);
    }
    LoopCursor row(plan, 1, begin / length);
    for (std::int64_t column = begin % length; begin < end; column = 0, row.advance()) {
      for (int k = 0; k < std::ssize(inputs); ++k) {
        if (firsts[k] == nullptr) continue;
        const std::byte* const first = firsts[k] + row.offset(k + 1) * size;
        if (strip.masks[k] == Strip::advancing) {
          strip.inputs[k] = first + column * size;
        } else {
          move({first, {0, 0}, constants[k].bytes, {}, 1, lanes});
        }
      }
      strip.out = target + (row.offset(0) + column) * size;
      strip.count = std::min(length - column, end - begin);
      strip.streaming = streaming && is_vector_aligned(strip.out);
      work.kernel(strip);
      begin += strip.count;
    }
    if (streaming) hwy::FlushStream();
  });
}

class TiledLoop {
 public:
  TiledLoop(const MapWork& work, Inputs inputs, const Tensor& out, const LoopPart& part)
      : work_(work),
        tiling_(part.plan),
        input_count_(static_cast<int>(inputs.size())),
        streaming_(should_stream(inputs, out)) {
    const TileOperand::Role role =
        work.kernel != nullptr ? TileOperand::Role::input : TileOperand::Role::copied;
    operands_[0] = TileOperand(out, TileOperand::Role::result, work.dtype, part, tiling_, 0);
    for (int k = 1; k <= input_count_; ++k)
      operands_[k] = TileOperand(inputs[k - 1], role, work.dtype, part, tiling_, k);
    packs_into_result_ = work.kernel == nullptr && operands_[0].is_direct() &&
                         operands_[1].is_scattered() && !tiling_.repeats(1);
  }

  void run() const {
    parallel_for(tiling_.outer.count(), ceil_div(work_.grain, tiling_.size),
                 [this](std::int64_t begin, std::int64_t end) { run_tiles(begin, end); });
  }

 private:
  void run_tiles(std::int64_t begin, std::int64_t end) const {
    TileOperand::Staged staged[max_map_inputs];
    TileBuffer results;
    TileBuffer spare;
    const TileOperand& out = operands_[0];
    LoopCursor cursor(tiling_.outer, 0, begin);
    for (std::int64_t tile = begin; tile < end; ++tile, cursor.advance()) {
      std::byte* const target = out.at(cursor.offset(0));
      Strip strip{.out = out.is_direct() ? target : results.bytes,
                  .count = tiling_.size_at(cursor)};
      if (packs_into_result_) {
        operands_[1].pack(cursor.offset(1), strip.count, target, spare);
        continue;
      }
      strip.streaming = streaming_ && out.is_direct() && is_vector_aligned(target);
      for (int k = 0; k < input_count_; ++k) {
        const TileOperand& operand = operands_[k + 1];
        strip.inputs[k] = operand.fetch(cursor.offset(k + 1), strip.count, staged[k], spare);
        strip.masks[k] = operand.mask();
      }
      if (work_.kernel != nullptr) work_.kernel(strip);
      const void* computed = work_.kernel != nullptr ? strip.out : strip.inputs[0];
      out.write_back(static_cast<const std::byte*>(computed), cursor.offset(0), strip.count, spare);
    }
    if (streaming_) hwy::FlushStream();
  }

  MapWork work_;
  Tiling tiling_;
  int input_count_;
  bool streaming_;
  bool packs_into_result_ = false;  ///< a copy needs no buffer, unless it can use one again
  std::array<TileOperand, LoopPlan::max_operands> operands_;
};

}  // namespace

MapWork work_for(Map map, DType compute) {
  const std::int64_t grain = grain_for(map);
  if (map == Map::identity) return {nullptr, compute, grain};
  const DType dtype = compute == DType::boolean ? DType::uint8 : widened(compute);
  const StripKernel kernel = map_kernel(map, dtype);
  if (kernel == nullptr) fail("an elementwise operation has no kernel for {}", compute);
  return {kernel, dtype, grain};
}

void CpuBackend::map(Map map, DType compute, Inputs inputs, const Tensor& out) {
  if (out.numel() == 0) return;
  const MapWork work = work_for(map, compute);
  if (run_flat(work, inputs, out) || copy_flat(work, inputs, out) || fill_flat(work, inputs, out))
    return;

  std::array<const Layout*, LoopPlan::max_operands> layouts{&out.layout()};
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    layouts[k + 1] = inputs[k].tensor != nullptr ? &inputs[k].tensor->layout() : nullptr;
  }
  const LoopPlan plan(out.shape(), std::span(layouts).first(inputs.size() + 1));
  if (suits_rows(work, inputs, out, plan)) return run_rows(work, inputs, out, plan);
  for (const LoopPart& part : block_transposes(plan)) TiledLoop(work, inputs, out, part).run();
}

void CpuBackend::copy(const Tensor& from, const Tensor& to) {
  const MapInput input = from;
  map(Map::identity, to.dtype(), {&input, 1}, to);
}

void CpuBackend::flip(const Tensor& from, DimSet dims, const Tensor& to) {
  if (to.numel() > 0) copy(from.view(backwards(from.layout(), dims)), to);
}

}  // namespace ember::detail::cpu
