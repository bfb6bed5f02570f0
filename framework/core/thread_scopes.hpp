#pragma once

// What a background thread changes, until the end of a scope, so that it disturbs no other.

#include "framework/core/random.hpp"

namespace ember::detail {

/// Makes `generator` this thread's default generator.
class DrawFrom {
 public:
  explicit DrawFrom(Generator& generator);
  DrawFrom(const DrawFrom&) = delete;
  DrawFrom& operator=(const DrawFrom&) = delete;
  ~DrawFrom();

 private:
  Generator* outer_;
};

/// Keeps this thread's `parallel_for` loops on it.
class StayOnThread {
 public:
  StayOnThread();
  StayOnThread(const StayOnThread&) = delete;
  StayOnThread& operator=(const StayOnThread&) = delete;
  ~StayOnThread();

 private:
  bool before_;
};

}  // namespace ember::detail
