#include "framework/autograd/pass_scope.hpp"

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
  while (called_ < endings_.size()) endings_[called_++].instead();
}

PassScope* PassScope::current() { return outermost; }

void PassScope::at_end(unsigned order, std::function<void()> action,
                       std::function<void()> instead) {
  endings_.insert(std::ranges::upper_bound(endings_, order, {}, &Ending::order),
                  {order, std::move(action), std::move(instead)});
}

void PassScope::finish() {
  if (outermost == this) outermost = nullptr;
  while (called_ < endings_.size()) endings_[called_++].action();
}

}  // namespace ember::detail
