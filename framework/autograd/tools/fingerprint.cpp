#include "framework/autograd/tools/fingerprint.hpp"

#define XXH_INLINE_ALL  // so that there is nothing to link
#include <xxhash.h>

#include "framework/backend/common/tensor_ops.hpp"

namespace ember::detail {
namespace {

std::uint64_t hash_tensor(const Tensor& tensor, std::uint64_t seed) {
  const Tensor host = contiguous(on_device(tensor, Device::cpu()));
  return XXH3_64bits_withSeed(host.bytes(), host.numel() * size_of(host.dtype()), seed);
}

}  // namespace

std::uint64_t fingerprint(const Value& value) {
  auto hash = static_cast<std::uint64_t>(value.tensor.dtype());
  for (const std::int64_t extent : value.shape()) hash = XXH64(&extent, sizeof extent, hash);
  if (value.is_sparse()) hash = hash_tensor(value.pattern->indices, hash);
  return hash_tensor(value.tensor, hash);
}

}  // namespace ember::detail
