#include "tests/conformance/environment.hpp"

#include <array>

namespace conformance {

using namespace ember;

DType Environment::dtype_of(const Value& tensor) const {
  const std::string& name = tensor["dtype"].text();
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (to_string(dtype) == name)
      return narrowed && dtype == DType::float64 ? DType::float32 : dtype;
  }
  throw Failure("unknown dtype " + name);
}

std::vector<Environment> environments(Device device, bool may_narrow, bool takes_out) {
  std::vector<Environment> processors;
  for (const SimdTarget target : supported_simd_targets()) processors.push_back({.target = target});
  if (device.is_cuda()) processors = {{.device = device}};

  std::vector<Environment> all;
  for (const Environment& processor : processors) {
    for (const Layout layout : {Layout::contiguous, Layout::padded, Layout::scattered}) {
      for (const bool narrowed : {false, true}) {
        if (narrowed && !may_narrow) continue;
        all.push_back({processor.device, processor.target, layout, narrowed, false});
        if (takes_out) all.push_back({processor.device, processor.target, layout, narrowed, true});
      }
    }
  }
  return all;
}

std::string to_string(const Environment& environment) {
  constexpr std::array layouts{", contiguous", ", padded", ", scattered"};
  return (environment.device.is_cpu() ? to_string(environment.target)
                                      : to_string(environment.device)) +
         layouts.at(static_cast<std::size_t>(environment.layout)) +
         (environment.narrowed ? ", float32" : "") +
         (environment.through_out ? ", through out" : "");
}

}  // namespace conformance
