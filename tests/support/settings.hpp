#pragma once

#include "framework/backend/simd.hpp"
#include "framework/core/parallel.hpp"

namespace ember::test {

/// Puts back the number of threads and the vector target, however a test ends.
class RestoreSettings {
 public:
  RestoreSettings() = default;
  RestoreSettings(const RestoreSettings&) = delete;
  RestoreSettings& operator=(const RestoreSettings&) = delete;
  ~RestoreSettings() {
    set_num_threads(threads_);
    set_simd_target(target_);
  }

 private:
  int threads_ = get_num_threads();
  SimdTarget target_ = simd_target();
};

}  // namespace ember::test
