#include "framework/core/random.hpp"

#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "framework/core/capture/listener.hpp"
#include "framework/core/threads/thread_scopes.hpp"

namespace ember {
namespace {

// One lock serves all generators: it is held once per tensor, not per number.
std::mutex state_mutex;
constinit thread_local detail::ReplayDraws* innermost = nullptr;
constinit thread_local Generator* own_default = nullptr;

std::uint64_t digest_of(RandomState state) { return state.seed + state.draws * 0x9E3779B97F4A7C15; }

/// Undoes an action that kept the state that it found.
auto going_back(Generator& generator) {
  return [&generator](const void* before) {
    generator.set_state(*static_cast<const RandomState*>(before));
  };
}

}  // namespace

using detail::capture_listener;

Generator::Generator(std::uint64_t seed) : state_{seed, 0} {
  if (capture_listener != nullptr) capture_listener->add_local(this);
}

Generator::Generator(const Generator& other) : Generator() { state_ = other.state(); }

Generator& Generator::operator=(const Generator& other) {
  if (this != &other) set_state(other.state());
  return *this;
}

detail::CaptureListener* Generator::watcher() {
  if (capture_listener == nullptr || capture_listener->is_local(this)) return nullptr;
  const std::lock_guard lock(state_mutex);
  capture_listener->require([life = lifetime_.watch()] {
    return life.expired() ? detail::Validity::expired : detail::Validity::valid;
  });
  return capture_listener;
}

RandomState Generator::state() const {
  if (capture_listener != nullptr && !capture_listener->is_local(this))
    capture_listener->refuse("reads the state of a generator");
  const std::lock_guard lock(state_mutex);
  return state_;
}

void Generator::set_state(RandomState state) {
  if (detail::CaptureListener* const listener = watcher()) {
    const auto set = [this, state](void* before) {
      new (before) RandomState(this->state());
      set_state(state);
    };
    listener->log({"manual_seed", this, set, going_back(*this)}, digest_of(state));
  }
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
  if (auto* const listener = replaying == nullptr ? watcher() : nullptr) {
    const auto draw = [this](void* state) { new (state) RandomState(next()); };
    listener->log_draw({"draw", this, draw, going_back(*this)}, *drawn);
  } else if (capture_listener != nullptr && replaying == nullptr) {
    // Or its draw could pass for an equal one of another generator.
    const auto draw = [own = *drawn](void* state) { new (state) RandomState(own); };
    capture_listener->log_draw({"draw", nullptr, draw, [](const void* /*state*/) {}}, *drawn,
                               digest_of(*drawn));
  }
  for (auto* recording = innermost; recording != replaying; recording = recording->outer_) {
    recording->log_.push_back(*drawn);
    ++recording->position_;
  }
  return *drawn;
}

Generator& default_generator() {
  // Never destroyed, so that static destructors may draw.
  static Generator& generator = []() -> Generator& {
    const detail::CaptureScope not_local;
    return *new Generator;
  }();
  return own_default != nullptr ? *own_default : generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

detail::ReplayDraws::ReplayDraws(std::vector<RandomState>& log)
    : log_(log), outer_(std::exchange(innermost, this)) {}

detail::ReplayDraws::~ReplayDraws() { innermost = outer_; }

bool detail::ReplayDraws::is_active() { return innermost != nullptr; }

detail::DefaultGeneratorScope::DefaultGeneratorScope(Generator& generator)
    : outer_(std::exchange(own_default, &generator)) {}

detail::DefaultGeneratorScope::~DefaultGeneratorScope() { own_default = outer_; }

}  // namespace ember
