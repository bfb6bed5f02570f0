// Runs of maps in one launch, for `compile`. One kernel interprets every chain: a thread takes
// eight elements through all the links, and keeps the values between them in registers. A register
// has no address, so slots are picked by uniform branches, as formulas are.

#include <algorithm>
#include <bit>
#include <vector>

#include "framework/backend/common/as_stored.hpp"
#include "framework/backend/cuda/elementwise/formulas.cuh"
#include "framework/backend/cuda/runtime/launch.cuh"
#include "framework/backend/cuda/vector/strided.cuh"
#include "framework/backend/fuser.hpp"
#include "framework/backend/runtime/gpu_backend.hpp"

namespace ember::detail::cuda {
namespace {

constexpr int chain_lanes = lanes_of<BFloat16>;
constexpr int chain_block_size = 128;
constexpr int most_links = 24;
/// They hold the tensors that a chain reads, and then results that the next link is not the last
/// to need.
constexpr int slot_count = 6;
/// Where an operand is, besides in a slot.
constexpr std::uint8_t in_last_result = slot_count;
constexpr std::uint8_t in_number = slot_count + 1;
constexpr std::uint8_t in_no_slot = slot_count + 2;

using Lanes = Packet<float, chain_lanes>;
using AllSlots = std::make_integer_sequence<int, slot_count>;

bool computes_in_float(DType dtype) { return widened(dtype) == DType::float32; }

/// A tensor that a chain reads, in the row-major order of its shape.
struct ChainSource {
  ChainSource() = default;
  explicit ChainSource(const Tensor& tensor) : dtype(tensor.dtype()) {
    const Layout row_major = Layout::contiguous(tensor.shape());
    offsets =
        OffsetCalculator<2>(LoopPlan(tensor.shape(), std::array{&row_major, &tensor.layout()}));
  }

  void point_at(const Tensor& tensor) {
    data = tensor.address();
    is_direct = tensor.is_contiguous() && computes_in_float(dtype) &&
                reinterpret_cast<std::uintptr_t>(data) % alignof(Lanes) == 0;
  }

  /// Starts the loads, and leaves their bits as they come, so that nothing waits for them yet.
  __device__ void request(std::int64_t first, int count, Lanes& slot) const {
    if (!is_direct || count < chain_lanes) return;
    const bool is_wide = dtype == DType::float32;
    const auto* const words =
        static_cast<const Words*>(data) + first / chain_lanes * (is_wide ? 2 : 1);
    const auto put = [&](Words loaded, int at) {
#pragma unroll
      for (int i = 0; i < lanes_of<float>; ++i) slot[at + i] = loaded[i];
    };
    put(words[0], 0);
    if (is_wide) put(words[1], lanes_of<float>);
  }

  /// Makes values of what `request` left, or else reads them.
  __device__ void receive(std::int64_t first, int count, Lanes& slot) const {
    const Words words{slot[0], slot[1], slot[2], slot[3]};
    if (!is_direct || count < chain_lanes) {
      slot = gather(first, count);
    } else if (dtype == DType::bfloat16) {
      slot = cast_lanes<float>(std::bit_cast<Packet<BFloat16>>(words));
    } else if (dtype == DType::float16) {
      slot = cast_lanes<float>(std::bit_cast<Packet<Float16>>(words));
    }
  }

  const void* data = nullptr;
  OffsetCalculator<2> offsets;  ///< the second is the tensor's
  DType dtype = DType::float32;
  bool is_direct = false;

 private:
  using Words = Packet<float>;

  [[nodiscard]] __device__ __noinline__ Lanes gather(std::int64_t first, int count) const {
    const auto& row = offsets.axes[0];
    const bool is_in_one_row = row.extent.divide(first).remainder + count <= row.extent.value();
    if (is_in_one_row)
      return load_any<float, chain_lanes>(data, dtype, offsets.at(first)[1], count, row.strides[1]);
    Lanes values;
#pragma unroll
    for (int i = 0; i < chain_lanes; ++i)
      values[i] =
          load_any<float, 1>(data, dtype, offsets.at(first + minimum(i, count - 1))[1], 1, 1)[0];
    return values;
  }
};

/// A `Chain::Link`, with a place for each of its values.
struct Instruction {
  void* out = nullptr;
  float numbers[max_map_inputs] = {};
  std::uint8_t operands[max_map_inputs] = {};
  std::uint8_t arity = 0;
  std::uint8_t slot = in_no_slot;
  Map map = Map::identity;
  DType dtype = DType::float32;
};

struct ChainProgram {
  std::int64_t numel = 0;
  int source_count = 0;
  int length = 0;
  ChainSource sources[slot_count];  ///< each starts in the slot of its number
  Instruction instructions[most_links];
};

/// One thread's registers.
class Interpreter {
 public:
  __device__ Interpreter(std::int64_t first, int count) : first_(first), count_(count) {}

  template <int... slot>
  __device__ void read(const ChainProgram& program, std::integer_sequence<int, slot...> /*all*/) {
    ((slot < program.source_count ? program.sources[slot].request(first_, count_, slots_[slot])
                                  : void()),
     ...);
    ((slot < program.source_count ? program.sources[slot].receive(first_, count_, slots_[slot])
                                  : void()),
     ...);
  }

  __device__ void execute(const Instruction& instruction) {
    Lanes x[max_map_inputs];
#pragma unroll
    for (int k = 0; k < max_map_inputs; ++k) {
      if (k < instruction.arity)
        fetch(instruction.operands[k], instruction.numbers[k], x[k], AllSlots());
    }
    apply(instruction.map, x, AllMaps());
    switch (instruction.dtype) {
      case DType::boolean: round_and_store<bool>(instruction.out); break;
      case DType::float16: round_and_store<Float16>(instruction.out); break;
      case DType::bfloat16: round_and_store<BFloat16>(instruction.out); break;
      default: round_and_store<float>(instruction.out);
    }
    if (instruction.slot != in_no_slot) keep(instruction.slot, AllSlots());
  }

 private:
  template <int... slot>
  __device__ void fetch(int place, float number, Lanes& to,
                        std::integer_sequence<int, slot...> /*all*/) const {
    if (place == in_last_result) {
      to = result_;
    } else if (place == in_number) {
#pragma unroll
      for (float& lane : to.lane) lane = number;
    } else {
      (void)((place == slot && (to = slots_[slot], true)) || ...);
    }
  }

  template <int... slot>
  __device__ void keep(int place, std::integer_sequence<int, slot...> /*all*/) {
    (void)((place == slot && (slots_[slot] = result_, true)) || ...);
  }

  template <std::size_t... maps>
  __device__ void apply(Map map, const Lanes* x, std::index_sequence<maps...> /*all*/) {
    (void)((map == static_cast<Map>(maps) && (apply<static_cast<Map>(maps)>(x), true)) || ...);
  }

  template <Map map>
  __device__ void apply([[maybe_unused]] const Lanes* x) {
#pragma unroll
    for (int i = 0; i < chain_lanes; ++i) {
      if constexpr (has_formula<map, float>) {
        result_[i] = evaluate<map>(x[0][i]);
      } else if constexpr (has_formula<map, float, float>) {
        result_[i] = evaluate<map>(x[0][i], x[1][i]);
      } else if constexpr (has_formula<map, float, float, float>) {
        result_[i] = evaluate<map>(x[0][i], x[1][i], x[2][i]);
      } else if constexpr (has_formula<map, float, float, float, float>) {
        result_[i] = evaluate<map>(x[0][i], x[1][i], x[2][i], x[3][i]);
      }
    }
  }

  template <class S>
  __device__ void round_and_store(void* out) {
    const Packet<S, chain_lanes> rounded = cast_lanes<S>(result_);
    if (out != nullptr) store(rounded, static_cast<S*>(out) + first_, count_);
    result_ = cast_lanes<float>(rounded);
  }

  std::int64_t first_;
  int count_;
  Lanes slots_[slot_count] = {};
  Lanes result_ = {};
};

__global__ void __launch_bounds__(chain_block_size)
    chain_kernel(const __grid_constant__ ChainProgram program) {
  for (std::int64_t first = thread_index() * chain_lanes; first < program.numel;
       first += thread_count() * chain_lanes) {
    Interpreter thread(first,
                       static_cast<int>(minimum<std::int64_t>(program.numel - first, chain_lanes)));
    thread.read(program, AllSlots());
#pragma unroll 1
    for (int i = 0; i < program.length; ++i) thread.execute(program.instructions[i]);
  }
}

/// Whether the interpreter gives this link the bits of `Backend::map`. The identity rounds straight
/// to `compute`, so it must not be rounded to anything else before or after.
bool suits_interpreter(const Chain::Link& link) {
  if (!computes_in_float(link.compute)) return false;
  if (!computes_in_float(link.dtype) && link.dtype != DType::boolean) return false;
  if (link.map != Map::identity || link.compute == DType::float32) return true;
  const Tensor& input = link.inputs[0].tensor;
  return link.dtype == link.compute &&
         (!input.defined() || computes_in_float(input.dtype()) || size_of(input.dtype()) == 1);
}

/// `Tensor::is_same_view` for stand-ins, which have no address yet.
bool is_same_operand(const Tensor& a, const Tensor& b) {
  return a.shares_storage(b) && a.dtype() == b.dtype() && a.layout().offset == b.layout().offset &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          (a.shape() == b.shape() && a.strides() == b.strides()));
}

class GpuChain final : public PreparedKernel {
 public:
  /// False if the chain does not fit the interpreter.
  [[nodiscard]] bool assemble(const Chain& chain) {
    if (!chain.sums.empty() || std::ssize(chain.links) > most_links ||
        !std::ranges::all_of(chain.links, suits_interpreter))
      return false;
    program_.numel = chain.numel;
    program_.length = static_cast<int>(chain.links.size());
    std::vector<int> needed_until(program_.length);  // each result's last reader
    std::array<int, slot_count> busy_until = {};
    for (int i = 0; i < program_.length; ++i) {
      const Chain::Link& link = chain.links[i];
      Instruction& instruction = program_.instructions[i];
      instruction.map = link.map;
      instruction.dtype = link.dtype;
      instruction.arity = static_cast<std::uint8_t>(arity_of<float>(link.map, AllMaps()));
      outs_.push_back(link.out);
      for (int k = 0; k < instruction.arity; ++k) {
        const auto& [tensor, earlier, number] = link.inputs[k];
        if (earlier >= 0) {
          needed_until[earlier] = i;
        } else if (tensor.defined()) {
          const int slot = source_for(tensor);
          if (slot == slot_count) return false;
          instruction.operands[k] = static_cast<std::uint8_t>(slot);
          busy_until[slot] = i;
        } else {
          instruction.operands[k] = in_number;
          instruction.numbers[k] =
              (link.map == Map::identity ? as_stored(number, link.compute) : number).to<float>();
        }
      }
    }
    return place_results(chain, needed_until, busy_until);
  }

  void run() override {
    const auto stored = std::ranges::find_if(outs_, &Tensor::defined);
    if (stored == outs_.end()) return;
    for (int i = 0; i < program_.source_count; ++i) program_.sources[i].point_at(sources_[i]);
    for (int i = 0; i < program_.length; ++i)
      program_.instructions[i].out = outs_[i].data_or_null<void>();
    launch(queue_for(stored->device()), chain_kernel,
           grid_for(ceil_div(program_.numel, chain_lanes), chain_block_size), program_);
  }

 private:
  /// Its slot, or `slot_count` if none is left.
  int source_for(const Tensor& tensor) {
    int slot = 0;
    while (slot < program_.source_count && !is_same_operand(sources_[slot], tensor)) ++slot;
    if (slot == program_.source_count && slot < slot_count) {
      program_.sources[program_.source_count++] = ChainSource(tensor);
      sources_.push_back(tensor);
    }
    return slot;
  }

  /// A result takes any slot whose last reader has run.
  bool place_results(const Chain& chain, std::span<const int> needed_until,
                     std::array<int, slot_count> busy_until) {
    for (int i = 0; i < program_.length; ++i) {
      Instruction& instruction = program_.instructions[i];
      for (int k = 0; k < instruction.arity; ++k) {
        const int earlier = chain.links[i].inputs[k].link;
        if (earlier < 0) continue;
        instruction.operands[k] =
            earlier == i - 1 ? in_last_result : program_.instructions[earlier].slot;
      }
      if (needed_until[i] <= i + 1) continue;
      int slot = 0;
      while (slot < slot_count && busy_until[slot] > i) ++slot;
      if (slot == slot_count) return false;
      busy_until[slot] = needed_until[i];
      instruction.slot = static_cast<std::uint8_t>(slot);
    }
    return true;
  }

  ChainProgram program_;
  std::vector<Tensor> sources_;
  std::vector<Tensor> outs_;  ///< of each link; may be undefined
};

/// Chains without sums are all that it has.
class GpuFuser final : public Fuser {
 public:
  /// `map` reads any strides in the same way.
  [[nodiscard]] bool suits_chain(const Tensor& /*input*/, const Shape& /*shape*/) const override {
    return true;
  }
  [[nodiscard]] bool suits_chain(const Chain::Sum& /*sum*/,
                                 std::span<const Chain::Sum> /*others*/) const override {
    return false;
  }
  [[nodiscard]] std::unique_ptr<PreparedKernel> chain(const Chain& chain) const override {
    auto kernel = std::make_unique<GpuChain>();
    if (!kernel->assemble(chain)) return nullptr;
    return kernel;
  }

  [[nodiscard]] std::shared_ptr<const Epilogue> epilogue(const Chain& /*chain*/) const override {
    return nullptr;
  }
  [[nodiscard]] std::unique_ptr<PreparedKernel> product(
      const FusedProduct& /*plan*/) const override {
    return nullptr;
  }
  [[nodiscard]] std::unique_ptr<PreparedKernel> convolution(
      const FusedConvolution& /*plan*/) const override {
    return nullptr;
  }
  [[nodiscard]] std::unique_ptr<PreparedKernel> folded_convolution(
      const FoldedConvolution& /*plan*/) const override {
    return nullptr;
  }
  [[nodiscard]] std::unique_ptr<PreparedKernel> channels_last_pool(
      const Pooling& /*plan*/, const Tensor& /*input*/, const Tensor& /*out*/) const override {
    return nullptr;
  }
};

}  // namespace
}  // namespace ember::detail::cuda

const ember::detail::Fuser* ember::detail::gpu_fuser() {
  static const auto& fuser = *new cuda::GpuFuser;
  return &fuser;
}
