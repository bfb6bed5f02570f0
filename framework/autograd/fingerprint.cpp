#include "framework/autograd/fingerprint.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "framework/backend/tensor_ops.hpp"

namespace ember::detail {
namespace {

/// One to one in each argument, so a change to a single word always shows.
std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) {
  return std::rotl((hash + word) * 0x9E3779B97F4A7C15, 29);
}

std::uint64_t mixed(std::uint64_t hash, const Tensor& tensor) {
  const Tensor host = packed(on_device(tensor, Device::cpu()));
  const std::byte* bytes = host.bytes();
  auto left = static_cast<std::size_t>(host.numel() * size_of(host.dtype()));

  // Separate lanes let the multiplications overlap.
  using Block = std::array<std::uint64_t, 8>;
  Block lanes = {};
  const auto take = [&](std::size_t count) {
    Block block = {};
    std::memcpy(block.data(), bytes, count);
    for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = mixed(lanes[i], block[i]);
    bytes += count;
    left -= count;
  };
  while (left >= sizeof(Block)) take(sizeof(Block));
  if (left > 0) take(left);
  for (const std::uint64_t lane : lanes) hash = mixed(hash, lane);
  return hash;
}

}  // namespace

std::uint64_t fingerprint(const Value& value) {
  std::uint64_t hash = mixed(static_cast<std::uint64_t>(value.tensor.dtype()) + 1, 0);
  for (const std::int64_t extent : value.shape()) hash = mixed(hash, extent);
  if (value.is_sparse()) hash = mixed(hash, value.pattern->indices);
  return mixed(hash, value.tensor);
}

}  // namespace ember::detail
