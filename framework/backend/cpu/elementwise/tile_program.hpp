#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/backend/cpu/elementwise/flat_reader.hpp"
#include "framework/backend/cpu/elementwise/tile_operand.hpp"
#include "framework/backend/fuser.hpp"

namespace ember::detail::cpu {

/// The links of a chain as calls of the kernels that `Backend::map` uses, which run one after
/// another on each tile. A thread keeps what lies between them in a frame: a `TileValue` for each
/// instruction, then the slots, which hold a tile each and fit in L1 together, then the panels,
/// which hold a value over a whole call of `run`.
struct TileProgram {
  struct Instruction {
    enum class Kind : std::uint8_t { load, map, convert };

    Kind kind;
    DType dtype;  ///< of its value
    /// Where the value goes, unless a load finds it contiguous.
    enum class Home : std::uint8_t { slot, panel, tensor } home = Home::slot;
    bool streaming = false;
    int arity = 0;
    /// Earlier instructions, or `~i` for `numbers[i]`.
    std::array<int, max_map_inputs> inputs = {};
    /// The bytes from the frame's start to the slot or panel, or else an index into `outs`.
    std::int64_t place = 0;
    int reader = 0;                   ///< of a load
    StripKernel map = nullptr;        ///< of a map
    ConvertKernel convert = nullptr;  ///< of a conversion; null for a copy
  };

  /// Computes `count` elements from `first` on. With panels, that is at most their length.
  void run(std::int64_t first, std::int64_t count, std::byte* frame) const;
  /// The elements of a tap, after `run` from `first` on.
  [[nodiscard]] const std::byte* tapped(std::size_t tap, std::int64_t first,
                                        std::byte* frame) const;

  std::vector<Instruction> instructions;
  std::vector<FlatReader> readers;
  std::vector<Splat> numbers;
  std::vector<Tensor> outs;
  std::vector<int> taps;  ///< instructions

  std::int64_t tile = 0;  ///< the most elements at a time
  /// Unless it is 0, no tile crosses a multiple of it, so that broadcast rows need no gathering.
  std::int64_t row = 0;
  std::int64_t grain = 0;  ///< the fewest elements per task
  std::int64_t frame_bytes = 0;
  bool streams = false;  ///< whether any instruction does
};

struct LoweringOptions {
  /// A link's result that is wanted after `run`, converted to `dtype`.
  struct Tap {
    int link;
    DType dtype;
  };

  std::span<const Tap> taps = {};
  std::int64_t panel = 0;  ///< the elements in a panel
  bool may_stream = false;
};

/// Takes the links of a chain, and leaves its sums. It must have elements, and a link or more.
[[nodiscard]] TileProgram lower_links(const Chain& chain, const LoweringOptions& options);

}  // namespace ember::detail::cpu
