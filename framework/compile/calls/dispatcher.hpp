#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <set>
#include <string>

#include "framework/compile/calls/replay.hpp"
#include "framework/compile/capture/capture.hpp"
#include "framework/compile/compile.hpp"

namespace ember::detail::compiler {

/// Decides for each call of a compiled function whether to replay, to capture or to run it eagerly.
class Dispatcher {
 public:
  Dispatcher(std::function<Variables(const Variables&)> function, const CompileOptions& options)
      : function_(std::move(function)), options_(options) {}

  [[nodiscard]] Variables call(const Variables& inputs);

  [[nodiscard]] CompileStats stats() const { return {captures_, replays_, eager_calls_}; }
  [[nodiscard]] std::int64_t planned_bytes();
  [[nodiscard]] std::int64_t packed_bytes();
  [[nodiscard]] std::string listing();

 private:
  /// The calls that meet one precondition. They replay if it has a `replay`, run eagerly if its
  /// capture has a refusal, and otherwise confirm that capture.
  struct Entry {
    Capture capture;
    std::unique_ptr<Replay> replay = {};
    bool is_warm = false;  ///< such a call came before the capture
    bool has_replayed = false;
    std::int64_t calls = 0;
    std::int64_t unchecked = 0;  ///< the replays since it was last compared to a real run
    int failures = 0;            ///< of its guards, in a row
  };
  using Place = std::list<Entry>::iterator;

  /// A capture is paid for by 4 replays or by 32 eager calls, so calls that never repeat are seldom
  /// captured.
  static constexpr int capture_cost = 32;
  static constexpr int replay_credit = 8;
  static constexpr int most_credit = 20 * capture_cost;
  static constexpr std::size_t most_entries = 8;

  [[nodiscard]] Variables dispatch(const Variables& inputs);
  [[nodiscard]] Place find(const Variables& inputs);
  [[nodiscard]] bool is_check(std::int64_t call) const;

  [[nodiscard]] Variables run_eagerly(const Variables& inputs);
  [[nodiscard]] Variables warm_up(const Variables& inputs);
  [[nodiscard]] Variables explore(Place similar, const Variables& inputs);
  [[nodiscard]] Variables check(Place entry, const Variables& inputs);
  [[nodiscard]] Variables replay(Place entry, const Variables& inputs);

  void make_room();
  [[nodiscard]] Variables captured(const Variables& inputs, Capture& capture);
  void add(Capture capture, bool is_warm, std::int64_t calls);
  void confirm(Place entry, Capture capture);
  void refuse(Entry& entry, std::string cause);
  [[noreturn]] void fail_as_stale(Place entry, const std::string& operation);
  void note_failure(Place entry);
  void warn_of(const std::string& cause);

  std::function<Variables(const Variables&)> function_;
  CompileOptions options_;
  std::atomic<std::int64_t> captures_ = 0;
  std::atomic<std::int64_t> replays_ = 0;
  std::atomic<std::int64_t> eager_calls_ = 0;

  std::recursive_mutex mutex_;  ///< guards the rest
  bool is_running_ = false;
  bool is_warm_ = false;
  std::list<Entry> entries_;  ///< the most recently used first
  Given given_;
  Arenas arenas_;
  int credit_ = most_credit;
  int expired_in_a_row_ = 0;  ///< captures, before they were confirmed
  std::string waste_;         ///< why the last capture was of no use
  std::set<std::string> warned_;
};

}  // namespace ember::detail::compiler
