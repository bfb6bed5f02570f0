#pragma once

namespace example {

/// While it lives, Ctrl-C and a plain `kill` are only noted, so that a loop can stop between steps.
class Interruption {
 public:
  Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  [[nodiscard]] bool came() const;
  /// Ends the program by the signal that came, so that a script around it stops too.
  [[noreturn]] void exit() const;

 private:
  using Handler = void (*)(int);

  Handler on_interrupt_;
  Handler on_terminate_;
  Handler on_broken_pipe_;  ///< Ctrl-C also ends the reader in `program | tee log`
};

}  // namespace example
