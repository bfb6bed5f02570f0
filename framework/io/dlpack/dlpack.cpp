#include "framework/io/dlpack.hpp"

#include <dlpack/dlpack.h>

#include <array>
#include <bit>
#include <memory>

#include "framework/autograd/grad_mode.hpp"
#include "framework/backend/common/tensor_ops.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/io/detail/file.hpp"
#include "framework/ops/blob.hpp"

namespace ember::io {

using namespace detail;

namespace {

constexpr std::uint8_t bool_code = 6;  // kDLBool, which came with DLPack 0.8

/// In the order of DType.
constexpr std::array<std::uint8_t, 8> codes{bool_code, kDLUInt,   kDLInt,   kDLInt,
                                            kDLFloat,  kDLBfloat, kDLFloat, kDLFloat};

DLDataType type_of(DType dtype) {
  return {codes.at(static_cast<std::size_t>(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)),
          1};
}

DType dtype_from(DLDataType type) {
  for (std::size_t index = 0; index < codes.size(); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (type.code == codes[index] && type.bits == type_of(dtype).bits && type.lanes == 1)
      return dtype;
  }
  constexpr std::array names{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  fail("Ember has no dtype {}{}{}",
       type.code < names.size() ? names[type.code] : fmt::format("of code {}, bits ", type.code),
       type.bits, type.lanes == 1 ? "" : fmt::format("x{}", type.lanes));
}

Device device_from(const DLDevice& device) {
  // Later versions have types that are outside this header's enum.
  const auto type = std::bit_cast<std::array<int, 2>>(device)[0];
  if (type == kDLCPU || type == kDLCUDAHost) return Device::cpu();
  if (type == kDLCUDA || type == kDLCUDAManaged) return Device::cuda(device.device_id);
  fail("device type {} is neither the CPU nor CUDA", type);
}

std::optional<Strides> strides_from(const DLTensor& tensor, const Shape& shape) {
  if (tensor.strides == nullptr || shape.numel() == 0) return {};
  Strides strides(std::span<const std::int64_t>(tensor.strides, shape.size()));
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) strides[dim] = 1;  // it is never used, so producers leave anything there
  }
  return strides;
}

/// An exported tensor, which keeps its storage alive until the consumer deletes it.
struct Export {
  explicit Export(const Tensor& tensor)
      : guard(tensor.storage(), true), shape(tensor.shape()), strides(tensor.strides()) {
    refuse_capture("uses raw memory, through DLPack");
    tensor.storage().lend();
    const Device device = tensor.device();
    managed.dl_tensor = {.data = tensor.numel() > 0 ? tensor.bytes() : nullptr,
                         .device = {device.is_cpu() ? kDLCPU : kDLCUDA, device.index()},
                         .ndim = tensor.dim(),
                         .dtype = type_of(tensor.dtype()),
                         .shape = shape.begin(),
                         .strides = strides.begin(),
                         .byte_offset = 0};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); };
  }

  AccessGuard guard;
  Shape shape;
  Strides strides;
  DLManagedTensor managed = {};  // NOLINT(bugprone-invalid-enum-default-initialization)
};

/// Calls an imported tensor's deleter once Ember is done with it.
struct ImportGuard {
  ImportGuard() = default;
  ImportGuard(const ImportGuard&) = delete;
  ImportGuard& operator=(const ImportGuard&) = delete;
  ~ImportGuard() {
    if (tensor != nullptr && tensor->deleter != nullptr) tensor->deleter(tensor);
  }

  DLManagedTensor* tensor = nullptr;
};

}  // namespace

DLManagedTensor* to_dlpack(const Variable& variable) {
  const Tensor& tensor = dense("to_dlpack", variable);
  if (is_grad_enabled() && variable.requires_grad())
    fail(
        "to_dlpack: lending a Variable that is being recorded would cut its gradient; use "
        "detach()");
  // Reading an element waits for the device's queue, which the consumer knows nothing of.
  if (tensor.numel() > 0) (void)read_scalar(tensor.view({{}, {}, tensor.layout().offset}));
  return &(new Export(tensor))->managed;
}

Variable from_dlpack(DLManagedTensor* tensor) {
  return concerning("from_dlpack", [&] {
    if (tensor == nullptr) fail("the tensor is null");
    const DLTensor& given = tensor->dl_tensor;
    if (given.ndim < 0 || (given.ndim > 0 && given.shape == nullptr))
      fail("the tensor has {} dimensions, and no shape", given.ndim);
    const Shape shape(std::span<const std::int64_t>(given.shape, given.ndim));
    void* const data =
        given.data == nullptr ? nullptr : static_cast<std::byte*>(given.data) + given.byte_offset;
    const auto owner = std::make_shared<ImportGuard>();
    Variable variable = from_blob(data, dtype_from(given.dtype), shape,
                                  {.strides = strides_from(given, shape),
                                   .owner = owner,
                                   .device = device_from(given.device)});
    owner->tensor = tensor;
    return variable;
  });
}

}  // namespace ember::io
