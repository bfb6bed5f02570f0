#include "framework/backend/cuda/runtime/arguments.hpp"

namespace ember::detail::cuda {

Tensor argument_table(Queue& queue, std::span<const std::byte> bytes) {
  Tensor table = Tensor::empty({bytes.size()}, DType::uint8, queue.device());
  queue.upload(bytes.data(), table.bytes(), bytes.size());
  return table;
}

const void* fed_place(const void* /*argument*/) { return nullptr; }

}  // namespace ember::detail::cuda
