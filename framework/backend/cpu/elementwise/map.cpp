// Feeds the strip kernels, tile by tile through ports. So one kernel per formula serves every
// broadcast, layout and mix of dtypes.

#include <hwy/cache_control.h>

#include <algorithm>

#include "framework/backend/cpu/cpu.hpp"
#include "framework/backend/cpu/port.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/parallel.hpp"

namespace ember::detail::cpu {
namespace {

using Inputs = std::span<const MapInput>;

/// A result this large would only push its own inputs out of the last-level cache.
constexpr std::int64_t streaming_bytes = std::int64_t{16} << 20;

/// The kernel of a call, and the dtype that it works in. A copy has no kernel.
struct Work {
  StripKernel kernel;
  DType dtype;
  std::int64_t grain;  ///< the elements that are worth a thread's while
};

Work work_for(Map map, DType compute) {
  const bool is_costly = (map >= Map::floor_divide && map <= Map::pow) ||
                         (map >= Map::exp && map <= Map::logaddexp) ||
                         (map >= Map::tanh && map != Map::leaky_relu && map < Map::relu_backward) ||
                         map >= Map::silu_backward;
  const std::int64_t grain = is_costly ? 8192 : 32768;
  if (map == Map::identity) return {nullptr, compute, grain};
  const DType dtype = compute == DType::boolean ? DType::uint8 : widened(compute);
  const StripKernel kernel = map_kernel(map, dtype);
  if (kernel == nullptr) fail("an elementwise operation has no kernel for {}", compute);
  return {kernel, dtype, grain};
}

bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % widest_vector == 0;
}

bool should_stream(Inputs inputs, const Tensor& out) {
  return out.numel() * size_of(out.dtype()) >= streaming_bytes &&
         std::ranges::none_of(inputs, [&](const MapInput& input) {
           return input.tensor != nullptr && input.tensor->bytes() == out.bytes();
         });
}

/// The common case needs no plan: every operand is a number, or as contiguous as the result.
bool run_flat(const Work& work, Inputs inputs, const Tensor& out) {
  const auto is_flat = [&](const Tensor& tensor) {
    return tensor.is_contiguous() && tensor.dtype() == work.dtype && tensor.numel() == out.numel();
  };
  if (work.kernel == nullptr || !is_flat(out)) return false;

  const std::int64_t size = size_of(work.dtype);
  Repeated constants[max_map_inputs];
  Strip whole{.out = out.bytes(), .count = out.numel()};
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Tensor* tensor = inputs[k].tensor;
    if (tensor != nullptr && is_flat(*tensor)) {
      whole.inputs[k] = tensor->bytes();
      whole.masks[k] = Strip::moving;
    } else if (tensor == nullptr || tensor->numel() == 1) {
      const Scalar value =
          tensor == nullptr ? inputs[k].number : value_at(tensor->bytes(), tensor->dtype());
      constants[k] = Repeated(value, work.dtype);
      whole.inputs[k] = constants[k].bytes;
    } else {
      return false;
    }
  }
  if (whole.count <= work.grain) {
    work.kernel(whole);
    return true;
  }
  whole.streaming = should_stream(inputs, out) && is_aligned(whole.out);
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

class TiledLoop {
 public:
  TiledLoop(const Work& work, Inputs inputs, const Tensor& out, const LoopPart& part)
      : work_(work),
        tiling_(part.plan),
        input_count_(static_cast<int>(inputs.size())),
        streaming_(should_stream(inputs, out)) {
    const Port::Role role = work.kernel != nullptr ? Port::Role::input : Port::Role::copied;
    ports_[0] = Port(out, Port::Role::result, work.dtype, part, tiling_, 0);
    for (int k = 1; k <= input_count_; ++k)
      ports_[k] = Port(inputs[k - 1], role, work.dtype, part, tiling_, k);
  }

  void run() const {
    parallel_for(tiling_.outer.count(), ceil_div(work_.grain, tiling_.size),
                 [this](std::int64_t begin, std::int64_t end) { run_tiles(begin, end); });
  }

 private:
  void run_tiles(std::int64_t begin, std::int64_t end) const {
    Port::Staged staged[max_map_inputs];
    TileBuffer results;
    TileBuffer spare;
    const Port& out = ports_[0];
    LoopCursor cursor(tiling_.outer, 0, begin);
    for (std::int64_t tile = begin; tile < end; ++tile, cursor.advance()) {
      std::byte* const target = out.at(cursor.offset(0));
      Strip strip{.out = out.is_direct() ? target : results.bytes,
                  .count = tiling_.size_at(cursor)};
      strip.streaming = streaming_ && out.is_direct() && is_aligned(target);
      for (int k = 0; k < input_count_; ++k) {
        const Port& port = ports_[k + 1];
        strip.inputs[k] = port.fetch(cursor.offset(k + 1), strip.count, staged[k], spare);
        strip.masks[k] = port.mask();
      }
      if (work_.kernel != nullptr) work_.kernel(strip);
      const void* computed = work_.kernel != nullptr ? strip.out : strip.inputs[0];
      out.deliver(static_cast<const std::byte*>(computed), cursor.offset(0), strip.count, spare);
    }
    if (streaming_) hwy::FlushStream();
  }

  Work work_;
  Tiling tiling_;
  int input_count_;
  bool streaming_;
  std::array<Port, LoopPlan::max_operands> ports_;
};

}  // namespace

void CpuBackend::map(Map map, DType compute, Inputs inputs, const Tensor& out) {
  if (out.numel() == 0) return;
  const Work work = work_for(map, compute);
  if (run_flat(work, inputs, out)) return;

  std::array<const Layout*, LoopPlan::max_operands> layouts{&out.layout()};
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    layouts[k + 1] = inputs[k].tensor != nullptr ? &inputs[k].tensor->layout() : nullptr;
  }
  for (const LoopPart& part :
       block_transposes(LoopPlan(out.shape(), std::span(layouts).first(inputs.size() + 1)))) {
    TiledLoop(work, inputs, out, part).run();
  }
}

void CpuBackend::copy(const Tensor& from, const Tensor& to) {
  const MapInput input = from;
  map(Map::identity, to.dtype(), {&input, 1}, to);
}

}  // namespace ember::detail::cpu
