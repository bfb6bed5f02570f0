#include "framework/compile/calls/dispatcher.hpp"

#include <algorithm>
#include <bit>

#include "framework/autograd/grad_mode.hpp"
#include "framework/compile/capture/outputs.hpp"
#include "framework/core/capture/listener.hpp"
#include "framework/core/fail.hpp"

namespace ember::detail::compiler {
namespace {

constexpr const char* new_shapes = "is called with shapes that keep changing";
constexpr const char* new_state =
    "depends on state that keeps changing, such as a rate that it reads, or how its inputs overlap";
constexpr const char* rebinds =
    "uses a Variable that keeps being replaced; pass it as an input, or write to it in place";
constexpr const char* remedy =
    "it captures something that changes, such as a C++ number or a Variable that is rebound; pass "
    "that value as an input";

/// A buffer is steady if its version is the one that the earlier capture found.
void mark_steady(Program& program, const Program& earlier) {
  for (Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::captured || buffer.is_written) continue;
    const Storage& memory = *buffer.memory;
    buffer.is_steady = !memory.is_borrowed() && !memory.has_writers() &&
                       memory.version() == earlier.buffers[buffer.number].version;
  }
}

}  // namespace

Variables Dispatcher::call(const Variables& inputs) {
  // An enclosing capture or checkpoint must see the kernels and draws. A program runs one call at a
  // time.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (current_capture != 0 || ReplayDraws::is_active() || !lock || is_running_)
    return run_eagerly(inputs);
  const ModeGuard running(is_running_, true);
  return std::exchange(is_warm_, true) ? dispatch(inputs) : warm_up(inputs);
}

Variables Dispatcher::dispatch(const Variables& inputs) {
  const Place entry = find(inputs);
  if (entry == entries_.end()) return explore(entry, inputs);
  entries_.splice(entries_.begin(), entries_, entry);
  if (!entry->capture.refusal.empty()) return run_eagerly(inputs);
  if (!entry->replay || !entry->capture.precondition.holds_pins(given_))
    return explore(entry, inputs);
  return is_check(++entry->calls) ? check(entry, inputs) : replay(entry, inputs);
}

/// The first entry that suits, or else the first that does apart from its pins.
Dispatcher::Place Dispatcher::find(const Variables& inputs) {
  const Digest start = given_.start(inputs);
  Place similar = entries_.end();
  for (Place entry = entries_.begin(); entry != entries_.end();) {
    const Precondition& precondition = entry->capture.precondition;
    const Validity validity = precondition.check(start, given_);
    if (validity == Validity::expired) {
      waste_ = entry->capture.refusal.empty() ? rebinds : entry->capture.refusal;
      if (!entry->replay && ++expired_in_a_row_ >= 3) credit_ = std::min(credit_, capture_cost / 2);
      entry = entries_.erase(entry);
      continue;
    }
    if (validity == Validity::valid) {
      if (precondition.holds_pins(given_)) return entry;
      if (similar == entries_.end()) similar = entry;
    }
    ++entry;
  }
  if (similar != entries_.end()) (void)similar->capture.precondition.check(start, given_);
  return similar;
}

bool Dispatcher::is_check(std::int64_t call) const {
  return call % options_.check_every == 0 ||
         (call >= 8 && call < options_.check_every &&
          std::has_single_bit(static_cast<std::uint64_t>(call)));
}

Variables Dispatcher::run_eagerly(const Variables& inputs) {
  ++eager_calls_;
  return function_(inputs);
}

Variables Dispatcher::warm_up(const Variables& inputs) {
  Variables results = run_eagerly(inputs);
  // It may never be called again.
  const auto is_cut_by_replay = [](const Variable& result) {
    return is_differentiable(result) && !result.is_leaf();
  };
  if (std::ranges::any_of(results, is_cut_by_replay)) warn_of(returns_differentiable);
  return results;
}

/// A real run needs the memory that replays keep.
void Dispatcher::make_room() {
  arenas_.clear();
  for (const Entry& entry : entries_) {
    if (entry.replay) entry.replay->drop_graph();
  }
}

Variables Dispatcher::captured(const Variables& inputs, Capture& capture) {
  make_room();
  ++captures_;
  return run_captured(function_, inputs, capture);
}

/// Captures a call that no program is ready for. `similar` is the end, or an entry that suits it.
Variables Dispatcher::explore(Place similar, const Variables& inputs) {
  if (credit_ < capture_cost) {
    warn_of(waste_);
    ++credit_;
    make_room();
    return run_eagerly(inputs);
  }
  const bool follows_warm_up = captures_ == 0;
  Capture capture;
  Variables results = captured(inputs, capture);
  credit_ -= capture_cost;
  const auto has_same_inputs = [&](const Entry& entry) {
    return entry.capture.precondition.start == capture.precondition.start;
  };
  waste_ = capture.only_warmed_up                           ? "keeps setting up new state"
           : std::ranges::any_of(entries_, has_same_inputs) ? new_state
                                                            : new_shapes;
  if (capture.only_warmed_up && capture.refusal.empty()) return results;
  if (similar == entries_.end() || !capture.refusal.empty()) {
    if (similar != entries_.end() && !similar->replay) entries_.erase(similar);
    add(std::move(capture), follows_warm_up, follows_warm_up ? 2 : 1);
    return results;
  }

  const Comparison comparison = compare(similar->capture.trace, capture.trace);
  if (comparison.kind == Comparison::Kind::same) {
    confirm(similar, std::move(capture));
  } else if (similar->replay) {
    if (comparison.kind == Comparison::Kind::different && similar->unchecked > 0 &&
        !capture.precondition.finds_pin_of(similar->capture.precondition))
      fail_as_stale(similar, comparison.operation);
    add(std::move(capture), true, 1);
  } else if (comparison.kind == Comparison::Kind::different && similar->is_warm) {
    refuse(*similar,
           fmt::format("differs from call to call at {}, so {}", comparison.operation, remedy));
  } else {
    waste_ = fmt::format("has shapes or checks that depend on values, in {}", comparison.operation);
    const std::int64_t calls = similar->calls + 1;
    entries_.erase(similar);
    add(std::move(capture), true, calls);
  }
  return results;
}

void Dispatcher::add(Capture capture, bool is_warm, std::int64_t calls) {
  if (entries_.size() == most_entries) entries_.pop_back();
  Entry& entry = entries_.emplace_front(
      Entry{.capture = std::move(capture), .is_warm = is_warm, .calls = calls});
  entry.capture.program->steps.clear();  // the capture that confirms it brings them again
  if (!entry.capture.refusal.empty()) refuse(entry, entry.capture.refusal);
}

void Dispatcher::confirm(Place entry, Capture capture) {
  ++entry->calls;
  entry->unchecked = 0;
  expired_in_a_row_ = 0;
  if (entry->replay) return entry->capture.precondition.keep_common_pins(capture.precondition);

  capture.precondition.keep_common_pins(entry->capture.precondition);
  mark_steady(*capture.program, *entry->capture.program);
  entry->replay =
      Replay::make(std::move(capture.program), std::move(capture.effects), options_.exact);
  entry->capture.precondition = std::move(capture.precondition);
  entry->capture.program.reset();
  entry->capture.effects = {};
  if (!entry->replay) {
    refuse(*entry,
           "checks values after a step of a schedule or of a large table, which a failed check "
           "could not undo; compile each training step by itself");
  }
}

void Dispatcher::refuse(Entry& entry, std::string cause) {
  entry.replay.reset();
  entry.capture.program.reset();
  entry.capture.effects = {};
  entry.capture.trace = {};
  entry.capture.precondition.pins.clear();
  entry.capture.refusal = std::move(cause);
  warn_of(entry.capture.refusal);
}

Variables Dispatcher::check(Place entry, const Variables& inputs) {
  Capture capture;
  --entry->calls;  // so that the next call is the check if this one throws or proves nothing
  Variables results = captured(inputs, capture);
  const Comparison comparison = compare(entry->capture.trace, capture.trace);
  if (capture.only_warmed_up) {
    entries_.erase(entry);
  } else if (comparison.kind == Comparison::Kind::diverged) {
    note_failure(entry);
  } else if (comparison.kind == Comparison::Kind::different && entry->has_replayed) {
    fail_as_stale(entry, comparison.operation);
  } else if (comparison.kind == Comparison::Kind::different) {
    refuse(*entry,
           fmt::format("differs from call to call at {}, so {}", comparison.operation, remedy));
  } else if (!capture.refusal.empty()) {
    refuse(*entry, capture.refusal);
  } else {
    ++entry->calls;
    entry->unchecked = 0;
    entry->failures = 0;
  }
  return results;
}

void Dispatcher::fail_as_stale(Place entry, const std::string& operation) {
  const std::int64_t stale = entry->unchecked;
  entries_.erase(entry);
  fail(
      "compile: the function no longer does what was captured, from {} on, and the last {} calls "
      "may "
      "have been stale: {}",
      operation, stale, remedy);
}

Variables Dispatcher::replay(Place entry, const Variables& inputs) {
  std::optional<Variables> results = entry->replay->run(given_, arenas_);
  if (!results) {
    make_room();
    Variables eager = run_eagerly(inputs);  // which throws if the data are bad
    note_failure(entry);
    return eager;
  }
  ++replays_;
  ++entry->unchecked;
  entry->failures = 0;
  const int earned = std::exchange(entry->has_replayed, true) ? replay_credit : 2 * capture_cost;
  credit_ = std::min(credit_ + earned, most_credit);
  return *std::move(results);
}

/// The data may have gone another way for good.
void Dispatcher::note_failure(Place entry) {
  if (++entry->failures < 3) return;
  waste_ = "has shapes or checks that depend on values";
  entries_.erase(entry);
}

void Dispatcher::warn_of(const std::string& cause) {
  if (warned_.contains(cause)) return;
  warn("compile: the function runs eagerly, since it " + cause);
  warned_.insert(cause);
}

std::int64_t Dispatcher::planned_bytes() {
  const std::lock_guard lock(mutex_);
  std::int64_t most = 0;
  std::int64_t of_graphs = 0;
  for (const Entry& entry : entries_) {
    if (!entry.replay) continue;
    most = std::max(most, entry.replay->planned_bytes());
    of_graphs += entry.replay->graph_bytes();
  }
  return most + of_graphs;
}

std::int64_t Dispatcher::packed_bytes() {
  const std::lock_guard lock(mutex_);
  std::int64_t total = 0;
  for (const Entry& entry : entries_) total += entry.replay ? entry.replay->packed_bytes() : 0;
  return total;
}

std::string Dispatcher::listing() {
  const std::lock_guard lock(mutex_);
  std::string text = fmt::format("Compiled function: {} captures, {} replays, {} eager calls",
                                 captures_.load(), replays_.load(), eager_calls_.load());
  int number = 0;
  for (const Entry& entry : entries_) {
    if (entry.replay) text += fmt::format("\nProgram {}:\n{}", ++number, entry.replay->listing());
  }
  for (const std::string& cause : warned_) text += "\nSome calls run eagerly, since it " + cause;
  return text;
}

}  // namespace ember::detail::compiler
