#include "framework/autograd/engine/pass_scope.hpp"

#include <algorithm>
#include <utility>

namespace ember::detail {
namespace {

constinit thread_local PassScope* outermost = nullptr;

}  // namespace

PassScope::PassScope() {
  if (outermost == nullptr) outermost = this;
}

PassScope::~PassScope() {
  if (outermost == this) outermost = nullptr;
  while (called_ < callbacks_.size()) callbacks_[called_++].on_error();
}

PassScope* PassScope::current() { return outermost; }

void PassScope::at_end(unsigned order, std::function<void()> action,
                       std::function<void()> on_error) {
  callbacks_.insert(std::ranges::upper_bound(callbacks_, order, {}, &FinalCallback::order),
                    {order, std::move(action), std::move(on_error)});
}

void PassScope::finish() {
  if (outermost == this) outermost = nullptr;
  while (called_ < callbacks_.size()) callbacks_[called_++].action();
}

}  // namespace ember::detail
