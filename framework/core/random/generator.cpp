#include "framework/core/random.hpp"

#include <mutex>
#include <optional>
#include <utility>

#include "framework/core/threads/thread_scopes.hpp"

namespace ember {
namespace {

// One lock serves all generators: it is held once per tensor, not per number.
std::mutex state_mutex;
constinit thread_local detail::ReplayDraws* innermost = nullptr;
constinit thread_local Generator* own_default = nullptr;

}  // namespace

RandomState Generator::state() const {
  const std::lock_guard lock(state_mutex);
  return state_;
}

void Generator::set_state(RandomState state) {
  const std::lock_guard lock(state_mutex);
  state_ = state;
}

RandomState Generator::next() {
  std::optional<RandomState> drawn;
  detail::ReplayDraws* replaying = innermost;
  while (replaying != nullptr && replaying->position_ == replaying->log_.size())
    replaying = replaying->outer_;
  if (replaying != nullptr) {
    drawn = replaying->log_[replaying->position_++];
  } else {
    const std::lock_guard lock(state_mutex);
    drawn = RandomState{state_.seed, state_.draws++};
  }
  for (auto* recording = innermost; recording != replaying; recording = recording->outer_) {
    recording->log_.push_back(*drawn);
    ++recording->position_;
  }
  return *drawn;
}

Generator& default_generator() {
  static Generator generator;
  return own_default != nullptr ? *own_default : generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

detail::ReplayDraws::ReplayDraws(std::vector<RandomState>& log)
    : log_(log), outer_(std::exchange(innermost, this)) {}

detail::ReplayDraws::~ReplayDraws() { innermost = outer_; }

detail::DefaultGeneratorScope::DefaultGeneratorScope(Generator& generator)
    : outer_(std::exchange(own_default, &generator)) {}

detail::DefaultGeneratorScope::~DefaultGeneratorScope() { own_default = outer_; }

}  // namespace ember
