#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "framework/core/memory/lifetime.hpp"

namespace ember {
namespace detail {
class CaptureListener;
}

/// Names a sequence of random numbers. Element i of a draw is a function of this and of i alone, so
/// it is the same for any number of threads.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;  ///< how many tensors were drawn before

  friend bool operator==(RandomState, RandomState) = default;
};

/// A source of random tensors. Several threads may draw from one.
class Generator {
 public:
  explicit Generator(std::uint64_t seed = 0);
  /// A copy goes on from where the original stands.
  Generator(const Generator& other);
  Generator& operator=(const Generator& other);
  ~Generator() = default;

  /// Starts the sequence of that seed from its beginning.
  void manual_seed(std::uint64_t seed) { set_state({seed, 0}); }
  /// Where it stands, which `set_state` goes back to.
  [[nodiscard]] RandomState state() const;
  void set_state(RandomState state);

  /// The state for one draw; the generator moves on.
  [[nodiscard]] RandomState next();

 private:
  /// The listener of a capture that this generator is state of, and that will now watch it.
  [[nodiscard]] detail::CaptureListener* watcher();

  RandomState state_;
  detail::Lifetime lifetime_;
};

/// The generator of every draw that names no other. It starts with seed 0.
[[nodiscard]] Generator& default_generator();
/// Seeds the default generator.
void manual_seed(std::uint64_t seed);

namespace detail {

/// While it lives, this thread's draws from any generator repeat those in `log`, and further ones
/// are added to it. So the first run over a log records, and later runs replay.
class ReplayDraws {
 public:
  explicit ReplayDraws(std::vector<RandomState>& log);
  ReplayDraws(const ReplayDraws&) = delete;
  ReplayDraws& operator=(const ReplayDraws&) = delete;
  ~ReplayDraws();

  /// Whether this thread is inside any.
  [[nodiscard]] static bool is_active();

 private:
  friend Generator;

  std::vector<RandomState>& log_;
  std::size_t position_ = 0;
  ReplayDraws* outer_;
};

}  // namespace detail
}  // namespace ember
