#pragma once

// Thread-local settings for background threads, so that they disturb no other.

#include "framework/core/random.hpp"

namespace ember::detail {

/// Makes `generator` this thread's default generator.
class DefaultGeneratorScope {
 public:
  explicit DefaultGeneratorScope(Generator& generator);
  DefaultGeneratorScope(const DefaultGeneratorScope&) = delete;
  DefaultGeneratorScope& operator=(const DefaultGeneratorScope&) = delete;
  ~DefaultGeneratorScope();

 private:
  Generator* outer_;
};

/// Runs this thread's `parallel_for` loops serially.
class SerialScope {
 public:
  SerialScope();
  SerialScope(const SerialScope&) = delete;
  SerialScope& operator=(const SerialScope&) = delete;
  ~SerialScope();

 private:
  bool before_;
};

}  // namespace ember::detail
