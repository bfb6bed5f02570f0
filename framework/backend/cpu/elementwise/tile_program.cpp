#include "framework/backend/cpu/elementwise/tile_program.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "framework/backend/cpu/elementwise/map_work.hpp"

namespace ember::detail::cpu {
namespace {

using Instruction = TileProgram::Instruction;

/// The home of the tile that starts at element `first`, `done` elements into a call of `run`.
std::byte* home_of(const TileProgram& program, const Instruction& instruction, std::int64_t first,
                   std::int64_t done, std::byte* frame) {
  if (instruction.home == Instruction::Home::slot) return frame + instruction.place;
  const std::int64_t size = size_of(instruction.dtype);
  if (instruction.home == Instruction::Home::panel) return frame + instruction.place + done * size;
  return program.outs[instruction.place].bytes() + first * size;
}

TileValue convert_tile(const Instruction& instruction, TileValue from, std::byte* to,
                       std::int64_t count) {
  const std::int64_t size = size_of(instruction.dtype);
  const bool is_constant = from.mask == Strip::constant;
  if (instruction.convert != nullptr) {
    instruction.convert(from.data, to, is_constant ? 1 : count);
  } else {
    std::memmove(to, from.data, static_cast<std::size_t>(is_constant ? size : count * size));
  }
  if (!is_constant) return {to, Strip::advancing};
  const bool stays_constant = instruction.home == Instruction::Home::slot;
  repeat_element(to, size, to, stays_constant ? widest_vector / size : count);
  return {to, stays_constant ? Strip::constant : Strip::advancing};
}

void run_tile(const TileProgram& program, std::int64_t first, std::int64_t count, std::int64_t done,
              std::byte* frame) {
  auto* const values = reinterpret_cast<TileValue*>(frame);
  const Splat* const numbers = program.numbers.data();
  const auto value_of = [&](int input) {
    return input >= 0 ? values[input] : TileValue{numbers[~input].bytes, Strip::constant};
  };

  Strip strip{.count = count};
  TileValue* result = values;
  for (const Instruction& instruction : program.instructions) {
    std::byte* const to = home_of(program, instruction, first, done, frame);
    if (instruction.kind == Instruction::Kind::map) {
      for (int k = 0; k < instruction.arity; ++k) {
        const TileValue input = value_of(instruction.inputs[k]);
        strip.inputs[k] = input.data;
        strip.masks[k] = input.mask;
      }
      strip.out = to;
      strip.streaming = instruction.streaming && is_vector_aligned(to);
      instruction.map(strip);
      *result++ = {to, Strip::advancing};
    } else if (instruction.kind == Instruction::Kind::load) {
      *result++ = program.readers[instruction.reader].read(first, count, to);
    } else {
      *result++ = convert_tile(instruction, value_of(instruction.inputs[0]), to, count);
    }
  }
}

}  // namespace

void TileProgram::run(std::int64_t first, std::int64_t count, std::byte* frame) const {
  for (std::int64_t done = 0, length = 0; done < count; done += length) {
    length = std::min(tile, count - done);
    if (row != 0) length = std::min(length, row - (first + done) % row);
    run_tile(*this, first + done, length, done, frame);
  }
  if (streams) hwy::FlushStream();
}

const std::byte* TileProgram::tapped(std::size_t tap, std::int64_t first, std::byte* frame) const {
  return home_of(*this, instructions[taps[tap]], first, 0, frame);
}

}  // namespace ember::detail::cpu
