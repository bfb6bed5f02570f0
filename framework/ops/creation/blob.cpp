#include "framework/ops/blob.hpp"

#include <cstdint>
#include <utility>

#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"
#include "framework/core/system/gpu_driver.hpp"

namespace ember {

using namespace detail;

namespace {

struct Owner final : ExternalOwner {
  explicit Owner(const BlobOptions& options) : held(options.owner), device(options.device) {}
  /// Queued kernels may still use the memory, and its owner knows nothing of our queue.
  ~Owner() override {
    if (device.is_cuda()) wait_for_used_gpus();
  }

  std::shared_ptr<const void> held;
  Device device;
};

/// From the first element to the end of the last. Views multiply a stride by its whole extent, so
/// that must not overflow either.
std::int64_t bytes_spanned(const Layout& layout, DType dtype) {
  std::int64_t bound = 1;
  bool overflows = false;
  for (int dim = 0; dim < layout.shape.size(); ++dim) {
    std::int64_t span = 0;
    overflows = overflows ||
                __builtin_mul_overflow(layout.shape[dim], layout.strides[dim], &span) ||
                __builtin_add_overflow(bound, span, &bound);
  }
  if (overflows || __builtin_mul_overflow(bound, size_of(dtype), &bound)) {
    fail("from_blob: shape {} with strides {} spans more bytes than a 64-bit integer can count",
         layout.shape, layout.strides);
  }
  return layout.reach() * size_of(dtype);
}

Layout layout_of(const Shape& shape, const std::optional<Strides>& strides) {
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("from_blob: shape {} has a negative extent", shape);
  }
  Layout layout = Layout::contiguous(shape);
  layout.strides = strides.value_or(layout.strides);
  if (layout.strides.size() != shape.size())
    fail("from_blob: expected a stride for each extent of {}, but got {}", shape, layout.strides);
  for (const std::int64_t stride : layout.strides) {
    if (stride < 0) fail("from_blob: expected strides of 0 or more, but got {}", layout.strides);
  }
  return layout;
}

/// Broadcasting is the one overlap that writes, and the gradients of views, know how to handle.
void refuse_overlap(const Layout& layout) {
  Layout distinct = layout;
  for (int dim = 0; dim < layout.shape.size(); ++dim) {
    if (layout.strides[dim] == 0 && layout.shape[dim] > 1) distinct.shape[dim] = 1;
  }
  if (distinct.overlaps_itself()) {
    fail(
        "from_blob: the dimensions of shape {} overlap at strides {}; only a stride of 0 may "
        "repeat elements",
        layout.shape, layout.strides);
  }
}

}  // namespace

Variable from_blob(void* data, DType dtype, const Shape& shape, const BlobOptions& options) {
  const Layout layout = layout_of(shape, options.strides);
  const std::int64_t bytes = bytes_spanned(layout, dtype);
  refuse_overlap(layout);
  if (data == nullptr && bytes > 0) fail("from_blob: the data of shape {} is null", shape);
  if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(size_of(dtype)) != 0)
    fail("from_blob: {} data must be aligned to {} bytes", dtype, size_of(dtype));

  refuse_capture("uses raw memory, through from_blob");
  Ref<ExternalOwner> external_owner;
  if (options.owner.use_count() > 0) external_owner = make_ref<Owner>(options);
  Variable result(Tensor(Storage::borrow(data, bytes, options.device, std::move(external_owner)),
                         dtype, layout));
  if (options.requires_grad) result.requires_grad_();
  return result;
}

}  // namespace ember
