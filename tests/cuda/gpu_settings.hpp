#pragma once

#include <cstdlib>

#include "framework/backend/gpu_settings.hpp"

namespace ember::test {

/// Puts back TF32 and the pooling engine, however a test ends.
class RestoreGpuSettings {
 public:
  RestoreGpuSettings() = default;
  RestoreGpuSettings(const RestoreGpuSettings&) = delete;
  RestoreGpuSettings& operator=(const RestoreGpuSettings&) = delete;
  ~RestoreGpuSettings() {
    set_allow_tf32(tf32_);
    set_pooling_engine(engine_);
  }

 private:
  bool tf32_ = allow_tf32();
  PoolingEngine engine_ = pooling_engine();
};

/// Sets a variable of the environment until the end of the scope.
class Environment {
 public:
  Environment(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace ember::test
