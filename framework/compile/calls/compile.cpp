#include "framework/compile/compile.hpp"

#include <ostream>

#include "framework/compile/calls/dispatcher.hpp"
#include "framework/core/fail.hpp"

namespace ember {

using detail::compiler::Dispatcher;

CompiledFunction::CompiledFunction(std::function<Variables(const Variables&)> function,
                                   const CompileOptions& options) {
  if (options.check_every < 1)
    fail("compile: check_every must be at least 1, but is {}", options.check_every);
  dispatcher_ = std::make_shared<Dispatcher>(std::move(function), options);
}

Dispatcher& CompiledFunction::dispatcher() const {
  if (!dispatcher_) fail("compile: the compiled function has been moved from");
  return *dispatcher_;
}

Variables CompiledFunction::call(const Variables& inputs) const {
  return dispatcher().call(inputs);
}

CompileStats CompiledFunction::stats() const { return dispatcher().stats(); }

std::int64_t CompiledFunction::planned_bytes() const { return dispatcher().planned_bytes(); }

std::int64_t CompiledFunction::packed_bytes() const { return dispatcher().packed_bytes(); }

std::string to_string(const CompiledFunction& function) { return function.dispatcher().listing(); }

std::ostream& operator<<(std::ostream& stream, const CompiledFunction& function) {
  return stream << to_string(function);
}

}  // namespace ember
