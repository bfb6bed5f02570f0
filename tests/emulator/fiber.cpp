#include "tests/emulator/fiber.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "framework/core/memory/sanitizers.hpp"

#if EMBER_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define EMBER_TELL_SANITIZER(call) call
#else
#define EMBER_TELL_SANITIZER(call)
#endif

/// Pushes the registers that a call preserves, leaves the stack's top in `from`, and returns on
/// the stack `to`.
extern "C" void ember_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl ember_switch_stacks
  .hidden ember_switch_stacks
  .type ember_switch_stacks, @function
ember_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

namespace emulator {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr std::size_t stack_bytes = std::size_t{128} << 10;

Fiber* entered = nullptr;

std::byte* new_stack() {
  void* block = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  mprotect(block, guard_bytes, PROT_NONE);
  return static_cast<std::byte*>(block) + guard_bytes;
}

}  // namespace

Fiber::Fiber(void (*body)()) : stack_(new_stack()), body_(body) {
  // Six registers, where to return to, and the null address that ends a backtrace.
  void** const frame = reinterpret_cast<void**>(stack_ + stack_bytes) - 8;
  std::fill_n(frame, 8, nullptr);
  frame[6] = reinterpret_cast<void*>(enter);
  own_top_ = static_cast<void*>(frame);
}

void Fiber::enter() {
  EMBER_TELL_SANITIZER(
      __sanitizer_finish_switch_fiber(nullptr, &entered->caller_stack_, &entered->caller_bytes_));
  entered->body_();
}

void Fiber::resume() {
  [[maybe_unused]] void* caller_frames = nullptr;
  entered = this;
  EMBER_TELL_SANITIZER(__sanitizer_start_switch_fiber(&caller_frames, stack_, stack_bytes));
  ember_switch_stacks(&caller_top_, own_top_);
  EMBER_TELL_SANITIZER(__sanitizer_finish_switch_fiber(caller_frames, nullptr, nullptr));
}

void Fiber::suspend() {
  EMBER_TELL_SANITIZER(__sanitizer_start_switch_fiber(&own_frames_, caller_stack_, caller_bytes_));
  ember_switch_stacks(&own_top_, caller_top_);
  EMBER_TELL_SANITIZER(
      __sanitizer_finish_switch_fiber(own_frames_, &caller_stack_, &caller_bytes_));
}

}  // namespace emulator
