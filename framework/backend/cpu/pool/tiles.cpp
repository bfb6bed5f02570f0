#include "framework/backend/cpu/pool/tiles.hpp"

#include <algorithm>

namespace ember::detail::cpu {
namespace {

/// The elements that a tile should have, so that it stays in L1. Large windows make it larger.
constexpr std::int64_t tile_size = 4096;
/// Along a cut axis, a tile advances by at least this many times what it shares with the next.
constexpr std::int64_t advance_per_overlap = 3;
/// Rows are not cut into pieces shorter than this.
constexpr std::int64_t shortest_cut = 256;

std::int64_t extent_of(const WindowAxis& axis, std::int64_t windows) {
  return (windows - 1 + ceil_div(axis.span(), axis.stride)) * axis.stride;
}

/// The windows that sum up, for each input element, the windows of `axis` that hold it.
WindowAxis transpose(const WindowAxis& axis) {
  return {.input = (axis.output - 1) * axis.stride + 1,
          .kernel = axis.kernel,
          .padding = axis.kernel - 1 - axis.padding,
          .output = axis.input};
}

/// From the first to the last element of the part `inner` of some rows of `extent` elements.
IndexRange within(IndexRange rows, std::int64_t extent, IndexRange inner) {
  return {rows.begin * extent + inner.begin, (rows.end - 1) * extent + inner.end};
}

}  // namespace

bool suits_tiles(const Pooling& plan, bool transposed) {
  double window = 1;
  double overlap = 1;
  for (const WindowAxis& axis : plan.axes) {
    window *= static_cast<double>(axis.kernel);
    overlap *= static_cast<double>(axis.kernel) * static_cast<double>(axis.output) /
               static_cast<double>(axis.input);
  }
  const bool is_large = window > 16384 || (transposed && plan.axes.back().kernel >= 8);
  if (plan.adaptive || (is_large && overlap <= 2)) return false;
  return std::ranges::all_of(plan.axes, [](const WindowAxis& axis) {
    return axis.span() / 4 <= axis.input && axis.stride / 4 <= axis.kernel;
  });
}

Tiles::Tiles(const Pooling& pooling, bool transposed)
    : plan(pooling), is_backward(transposed), axes(pooling.axes) {
  std::int64_t size = 1;
  for (int a = 0; a < max_window_axes; ++a) {
    extents[a] = transposed ? axes[a].output : axes[a].input;
    if (transposed) {
      spacing[a] = axes[a].stride;
      axes[a] = transpose(axes[a]);
    }
    size *= extent_of(axes[a], axes[a].output);
  }
  planes_per_tile_ = std::max<std::int64_t>(tile_size / size, 1);
  for (int a = 0; a < max_window_axes; ++a) {
    const WindowAxis& axis = axes[a];
    const std::int64_t others = size / extent_of(axis, axis.output);
    const std::int64_t advance =
        std::max({tile_size / others, advance_per_overlap * (axis.span() - axis.stride),
                  a == max_window_axes - 1 ? shortest_cut : 1});
    const std::int64_t cuts = ceil_div(axis.output, ceil_div(advance, axis.stride));
    windows_per_tile_[a] = ceil_div(axis.output, cuts);
    size = others * extent_of(axis, windows_per_tile_[a]);
  }
}

std::int64_t Tiles::count(std::int64_t planes) const {
  std::int64_t tiles = ceil_div(planes, planes_per_tile_);
  for (int a = 0; a < max_window_axes; ++a) tiles *= ceil_div(axes[a].output, windows_per_tile_[a]);
  return tiles;
}

TileAxis Tiles::axis_of(int a, IndexRange windows) const {
  const std::int64_t start = axes[a].position(windows.begin);
  const std::int64_t extent = extent_of(axes[a], windows.size());
  const auto elements_before = [&](std::int64_t position) {
    return ceil_div(std::clamp<std::int64_t>(position, 0, axes[a].input), spacing[a]);
  };
  const IndexRange source{elements_before(start), elements_before(start + extent)};
  return {windows, source, source.begin * spacing[a] - start, extent};
}

Tile Tiles::at(std::int64_t index, std::int64_t planes) const {
  const auto part = [](std::int64_t i, std::int64_t length, std::int64_t total) {
    return IndexRange{i * length, std::min((i + 1) * length, total)};
  };
  Tile tile{};
  for (int a = max_window_axes - 1; a >= 0; --a) {
    const std::int64_t cuts = ceil_div(axes[a].output, windows_per_tile_[a]);
    tile.axes[a] = axis_of(a, part(index % cuts, windows_per_tile_[a], axes[a].output));
    index /= cuts;
  }
  tile.read = tile.written = tile.planes = part(index, planes_per_tile_, planes);
  std::int64_t elements = tile.planes.size();
  std::int64_t windows = elements;
  std::int64_t results = elements;  // in the buffer, with those that go unused
  for (int a = 0; a < max_window_axes; ++a) {
    const TileAxis& axis = tile.axes[a];
    tile.read = within(tile.read, extents[a], axis.source);
    tile.written = within(tile.written, axes[a].output, axis.windows);
    elements *= axis.source.size();
    windows *= axis.windows.size();
    results *= axis.extent / axes[a].stride;
  }
  tile.reads_one_piece = elements == tile.size() && elements == tile.read.size();
  tile.writes_one_piece = windows == results && windows == tile.written.size();
  return tile;
}

}  // namespace ember::detail::cpu
