#include "interruption.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace example {
namespace {

std::atomic<int> received = 0;

void note(int signal) { received = signal; }

}  // namespace

Interruption::Interruption()
    : on_interrupt_(std::signal(SIGINT, note)),
      on_terminate_(std::signal(SIGTERM, note)),
      on_broken_pipe_(std::signal(SIGPIPE, SIG_IGN)) {}

Interruption::~Interruption() {
  std::signal(SIGINT, on_interrupt_);
  std::signal(SIGTERM, on_terminate_);
  std::signal(SIGPIPE, on_broken_pipe_);
}

bool Interruption::came() const { return received != 0; }

void Interruption::exit() const {
  std::fflush(nullptr);
  const int signal = came() ? received.load() : SIGTERM;  // it may have come to another rank
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  std::_Exit(128 + signal);
}

}  // namespace example
