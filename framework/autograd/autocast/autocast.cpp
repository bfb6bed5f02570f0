#include "framework/autograd/autocast.hpp"

#include "framework/autograd/autocast/cast_cache.hpp"
#include "framework/autograd/autocast/policy.hpp"
#include "framework/autograd/engine/primitives.hpp"
#include "framework/autograd/record.hpp"
#include "framework/core/fail.hpp"

namespace ember {

using namespace detail;

namespace {

constinit thread_local int enabled_scopes = 0;
constinit thread_local CastCache* cast_cache = nullptr;  // lives as long as any of those

bool checked_enabled(const AutocastOptions& options) {
  if (options.enabled && options.dtype != DType::bfloat16) {
    fail("Autocast: expected the dtype bfloat16, but got {}{}", options.dtype,
         options.dtype == DType::float16
             ? ", whose gradients underflow without loss scaling; bfloat16 has float32's range"
             : "; {.enabled = false} turns Autocast off");
  }
  return options.enabled;
}

/// A frozen parameter counts too, since it keeps its Leaf.
bool is_parameter(const State& state) { return state.leaf || (state.base && state.base->leaf); }

}  // namespace

Autocast::Autocast(const AutocastOptions& options)
    : enabled_(checked_enabled(options)), mode_(autocast_enabled, enabled_) {
  if (!enabled_) return;
  if (enabled_scopes == 0) cast_cache = new CastCache;
  ++enabled_scopes;
}

Autocast::~Autocast() {
  if (enabled_ && --enabled_scopes == 0) delete std::exchange(cast_cache, nullptr);
}

void detail::clear_autocast_cache() {
  if (cast_cache != nullptr) cast_cache->clear();
}

Variable AutocastOperands::narrowed(const Variable& x, bool is_weight) const {
  if (!casts_ || !x.defined() || x.dtype() == DType::bfloat16 ||
      widened(x.dtype()) != DType::float32)
    return x;
  if (x.is_sparse() || x.numel() == 0 || !value_of(x).tensor.layout().is_compact())
    return cast(x, DType::bfloat16, x.device());

  // The order in memory is kept, cached or not, so a product has the same bits either way.
  const Tensor& source = value_of(x).tensor;
  const Tensor block = source.view({{source.numel()}, {1}, source.layout().offset});
  const bool is_cached = cast_cache != nullptr && (is_weight || is_parameter(x.state()));
  const Tensor narrow = is_cached ? cast_cache->cast(block) : to_bfloat16(block);
  return record("to",
                Variable(narrow.view({source.shape(), source.strides(), narrow.layout().offset})),
                wrt(x, identity_rule).takes_sparse());
}

}  // namespace ember
