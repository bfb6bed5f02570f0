#include "framework/autograd/tape/hooks.hpp"

#include <memory>
#include <utility>

#include "framework/core/capture/listener.hpp"

namespace ember {
namespace detail {

std::uint64_t Hooks::add(int output, Function function, bool minds_captures) {
  refuse_capture("registers a gradient hook");
  // The copies that `functions` makes must all call one hook, which may have state.
  Function shared = [hook = std::make_shared<Function>(std::move(function))](const Variable& x) {
    return (*hook)(x);
  };
  const std::lock_guard lock(mutex_);
  entries_[++added_] = {output, std::move(shared), {}, minds_captures};
  return added_;
}

void Hooks::remove(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  entries_.erase(id);
}

std::size_t Hooks::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::vector<Hooks::Function> Hooks::functions(int output) const {
  const std::lock_guard lock(mutex_);
  std::vector<Function> found;
  for (const auto& [id, entry] : entries_) {
    if (entry.output != output || !entry.function) continue;
    if (!entry.minds_captures) refuse_capture("calls a gradient hook");
    found.push_back(entry.function);
  }
  return found;
}

void Hooks::add_retainer(int output, Ref<Node> leaf) {
  drop_retainer(leaf);
  const std::lock_guard lock(mutex_);
  entries_[++added_] = {output, {}, std::move(leaf)};
}

bool Hooks::drop_retainer(const Ref<Node>& leaf) {
  const std::lock_guard lock(mutex_);
  return std::erase_if(entries_, [&](const auto& entry) { return entry.second.retainer == leaf; }) >
         0;
}

std::vector<Ref<Node>> Hooks::retainers(int output) const {
  const std::lock_guard lock(mutex_);
  std::vector<Ref<Node>> found;
  for (const auto& [id, entry] : entries_) {
    if (entry.output == output && entry.retainer) found.push_back(entry.retainer);
  }
  return found;
}

}  // namespace detail

HookHandle::HookHandle(detail::Hooks& hooks, std::uint64_t id)
    : remove_([kept = detail::Ref<detail::Hooks>::share(&hooks), id] { kept->remove(id); }) {}

void HookHandle::remove() {
  if (remove_) std::exchange(remove_, nullptr)();
}

}  // namespace ember
