// Turns the links of a chain into a `TileProgram`. A link becomes the conversions and the kernel
// that `Backend::map` would run, so it has the same bits.

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "framework/backend/cpu/elementwise/map_work.hpp"
#include "framework/backend/cpu/elementwise/tile_program.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::cpu {
namespace {

/// What the slots may take of L1.
constexpr std::int64_t slots_bytes = 32768;
/// Rows this long are better taken a tile each than gathered.
constexpr std::int64_t long_row = 256;

std::int64_t whole_vectors(std::int64_t bytes) {
  return ceil_div(bytes, widest_vector) * widest_vector;
}

/// A value is an instruction's index, or a number's complement, as in `Instruction::inputs`.
class Lowering {
 public:
  Lowering(const Chain& chain, const LoweringOptions& options) : chain_(chain), options_(options) {
    program_.taps.resize(options.taps.size());
    for (const Chain::Link& link : chain.links) {
      if (link.out.defined()) ++stores_left_[&link.out.storage()];
    }
    for (const Chain::Link& link : chain.links) add(link);
    find_last_uses();
    lay_out_frame(assign_slots());
    if (options.may_stream) choose_streams();
    // A link costs about half as much in L1 as by itself.
    program_.grain = std::min(program_.grain, static_cast<std::int64_t>(2 / tasks_per_element_));
  }

  [[nodiscard]] TileProgram take() { return std::move(program_); }

 private:
  using Instruction = TileProgram::Instruction;
  using enum Instruction::Kind;
  using Home = Instruction::Home;

  void add(const Chain::Link& link) {
    const MapWork work = work_for(link.map, link.compute);
    program_.grain = results_.empty() ? work.grain : std::min(program_.grain, work.grain);
    tasks_per_element_ += 1.0 / static_cast<double>(work.grain);

    Instruction call{.kind = map, .dtype = work.dtype, .map = work.kernel};
    for (const Chain::Input& input : link.inputs)
      call.inputs.at(call.arity++) = operand(input, work.dtype);
    int value = work.kernel != nullptr ? emit(call) : call.inputs[0];
    value = converted(value, link.dtype);
    // A load may point into a tensor that this link or a later one overwrites.
    if (is_in_place(value)) value = copied(value);
    if (link.out.defined()) store(value, link.out);

    for (std::size_t tap = 0; tap < options_.taps.size(); ++tap) {
      if (options_.taps[tap].link == std::ssize(results_))
        program_.taps[tap] = tapped(converted(value, options_.taps[tap].dtype));
    }
    results_.push_back(value);
  }

  int operand(const Chain::Input& input, DType dtype) {
    if (input.link >= 0) return converted(results_.at(input.link), dtype);
    if (input.tensor.defined()) return converted(loaded(input.tensor), dtype);
    program_.numbers.emplace_back(input.number, dtype);
    number_dtypes_.push_back(dtype);
    return -static_cast<int>(program_.numbers.size());
  }

  int loaded(const Tensor& tensor) {
    if (tensor.numel() != chain_.numel && tensor.numel() != 1)
      fail("a chain over {} elements has an input of shape {}", chain_.numel, tensor.shape());
    std::vector<int>& readers = readers_[&tensor.storage()];
    for (const int reader : readers) {
      const auto& [other, value] = loaded_[reader];
      if (other.dtype() == tensor.dtype() && other.layout() == tensor.layout()) return value;
    }
    readers.push_back(static_cast<int>(loaded_.size()));
    const std::int64_t row = program_.readers.emplace_back(tensor).row_length();
    if (row >= long_row && row < chain_.numel && (program_.row == 0 || row < program_.row))
      program_.row = row;
    const int value = emit({.kind = load, .dtype = tensor.dtype(), .reader = readers.back()});
    return loaded_.emplace_back(tensor, value).second;
  }

  int converted(int value, DType dtype) {
    if (dtype_at(value) == dtype) return value;
    const auto [known, is_new] = conversions_.try_emplace({value, dtype});
    if (is_new) {
      known->second = emit({.kind = convert,
                            .dtype = dtype,
                            .arity = 1,
                            .inputs = {value},
                            .convert = convert_kernel(dtype_at(value), dtype)});
    }
    return known->second;
  }

  int copied(int value) {
    return emit({.kind = convert, .dtype = dtype_at(value), .arity = 1, .inputs = {value}});
  }

  /// The newest instruction can write to `out` itself, if no later link overwrites its value there.
  void store(int value, const Tensor& out) {
    const bool lasts = --stores_left_[&out.storage()] == 0;
    if (!lasts || !is_movable(value) || value + 1 != instruction_count()) value = copied(value);
    at(value).home = Home::tensor;
    at(value).place = std::ssize(program_.outs);
    program_.outs.push_back(out);
    if (readers_.erase(&out.storage()) > 0) overwriting_.push_back(value);
  }

  int tapped(int value) {
    if (value >= 0 && at(value).home != Home::slot) return value;
    if (!is_movable(value)) value = copied(value);
    at(value).home = Home::panel;
    return value;
  }

  void find_last_uses() {
    for (int i = 0; i < instruction_count(); ++i) {
      last_uses_.push_back(i);
      for (const int input : inputs_of(i)) {
        if (input >= 0) last_uses_[input] = i;
      }
    }
  }

  /// Numbers the slots, and returns how many there are. A result never takes the slot of its own
  /// input, which may be narrower or constant.
  std::int64_t assign_slots() {
    std::int64_t slots = 0;
    std::vector<std::int64_t> free;
    std::vector<bool> holds_slot(program_.instructions.size());
    for (int i = 0; i < instruction_count(); ++i) {
      holds_slot[i] = at(i).home == Home::slot && !is_in_place(i);
      if (holds_slot[i]) {
        if (free.empty()) free.push_back(slots++);
        at(i).place = free.back();
        free.pop_back();
      }
      const auto release = [&](int value) {
        if (value < 0 || last_uses_[value] != i || !holds_slot[value]) return;
        holds_slot[value] = false;
        free.push_back(at(value).place);
      };
      std::ranges::for_each(inputs_of(i), release);
      release(i);
    }
    return slots;
  }

  void lay_out_frame(std::int64_t slots) {
    std::int64_t widest = 1;
    for (const Instruction& instruction : program_.instructions)
      widest = std::max<std::int64_t>(widest, size_of(instruction.dtype));
    const auto fitting =
        static_cast<std::uint64_t>(slots_bytes / widest / std::max<std::int64_t>(slots, 1));
    program_.tile = std::clamp(static_cast<std::int64_t>(std::bit_floor(fitting)), widest_vector,
                               tile_capacity);
    // With one pass over the elements, there is nothing to keep in cache.
    if (slots == 0 && program_.outs.size() == 1 && chain_.links.size() == 1)
      program_.tile = chain_.numel;

    const std::int64_t slot = whole_vectors(std::min(program_.tile, chain_.numel) * widest);
    const std::int64_t first_slot =
        whole_vectors(instruction_count() * std::int64_t{sizeof(TileValue)});
    program_.frame_bytes = first_slot + slots * slot;
    for (Instruction& instruction : program_.instructions) {
      if (instruction.home == Home::slot) instruction.place = first_slot + instruction.place * slot;
      if (instruction.home != Home::panel) continue;
      instruction.place = program_.frame_bytes;
      program_.frame_bytes += whole_vectors(options_.panel * size_of(instruction.dtype));
    }
  }

  /// Large results bypass the cache, unless the chain reads their memory.
  void choose_streams() {
    for (int i = 0; i < instruction_count(); ++i) {
      at(i).streaming = at(i).kind == map && at(i).home == Home::tensor && last_uses_[i] == i &&
                        chain_.numel * size_of(at(i).dtype) >= streaming_bytes &&
                        std::ranges::count(program_.taps, i) == 0 &&
                        std::ranges::count(overwriting_, i) == 0;
      program_.streams = program_.streams || at(i).streaming;
    }
  }

  int emit(const Instruction& instruction) {
    program_.instructions.push_back(instruction);
    return instruction_count() - 1;
  }
  [[nodiscard]] int instruction_count() const {
    return static_cast<int>(program_.instructions.size());
  }
  Instruction& at(int value) { return program_.instructions[value]; }
  std::span<const int> inputs_of(int value) {
    return std::span(at(value).inputs).first(at(value).arity);
  }
  DType dtype_at(int value) { return value >= 0 ? at(value).dtype : number_dtypes_[~value]; }
  bool is_in_place(int value) {
    return value >= 0 && at(value).kind == load && program_.readers[at(value).reader].is_in_place();
  }
  /// Whether the value can be computed into another home.
  bool is_movable(int value) {
    return value >= 0 && at(value).kind != load && at(value).home == Home::slot;
  }

  const Chain& chain_;
  const LoweringOptions& options_;
  TileProgram program_;
  std::vector<int> results_;                            ///< by link
  std::vector<DType> number_dtypes_;                    ///< by number
  std::vector<std::pair<Tensor, int>> loaded_;          ///< by reader: its tensor and its value
  std::map<const Storage*, std::vector<int>> readers_;  ///< since the last store to each
  std::map<const Storage*, int> stores_left_;
  std::map<std::pair<int, DType>, int> conversions_;
  std::vector<int> overwriting_;  ///< the stores to storages that were read
  std::vector<int> last_uses_;
  double tasks_per_element_ = 0;
};

}  // namespace

TileProgram lower_links(const Chain& chain, const LoweringOptions& options) {
  return Lowering(chain, options).take();
}

}  // namespace ember::detail::cpu
