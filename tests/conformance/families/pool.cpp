#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

Spatial spatial(Arguments& a, const std::string& name, const Spatial& fallback = {}) {
  return a.get(name, fallback);
}

Variables with_positions(const ValuesAndIndices& result) { return {result.values, result.indices}; }

template <auto pool, auto with_indices>
Results largest(Arguments& a) {
  const MaxPoolOptions options{spatial(a, "stride"), spatial(a, "padding", 0),
                               spatial(a, "dilation", 1), a.get("ceil_mode", false)};
  const Spatial kernel = spatial(a, "kernel_size");
  if (a.get("return_indices", false))
    return with_positions(with_indices(a["input"], kernel, options));
  return pool(a["input"], kernel, options);
}

template <auto pool>
Results average(Arguments& a) {
  return pool(a["input"], spatial(a, "kernel_size"),
              {spatial(a, "stride"), spatial(a, "padding", 0), a.get("ceil_mode", false),
               a.get("count_include_pad", true), a.maybe<std::int64_t>("divisor_override")});
}

template <auto pool>
Results total(Arguments& a) {
  return pool(a["input"], spatial(a, "kernel_size"),
              {spatial(a, "stride"), spatial(a, "padding", 0), a.get("ceil_mode", false)});
}

template <auto pool>
Results adaptive(Arguments& a) {
  return pool(a["input"], spatial(a, "output_size"));
}

template <auto pool, auto with_indices>
Results adaptive_largest(Arguments& a) {
  if (!a.get("return_indices", false)) return adaptive<pool>(a);
  return with_positions(with_indices(a["input"], spatial(a, "output_size")));
}

const Family pools(Family::without_out,
                   {
                       {"max_pool1d", largest<max_pool1d, max_pool1d_with_indices>},
                       {"max_pool2d", largest<max_pool2d, max_pool2d_with_indices>},
                       {"max_pool3d", largest<max_pool3d, max_pool3d_with_indices>},
                       {"avg_pool1d", average<avg_pool1d>},
                       {"avg_pool2d", average<avg_pool2d>},
                       {"avg_pool3d", average<avg_pool3d>},
                       {"sum_pool1d", total<sum_pool1d>},
                       {"sum_pool2d", total<sum_pool2d>},
                       {"sum_pool3d", total<sum_pool3d>},
                       {"adaptive_avg_pool1d", adaptive<adaptive_avg_pool1d>},
                       {"adaptive_avg_pool2d", adaptive<adaptive_avg_pool2d>},
                       {"adaptive_avg_pool3d", adaptive<adaptive_avg_pool3d>},
                       {"adaptive_max_pool1d",
                        adaptive_largest<adaptive_max_pool1d, adaptive_max_pool1d_with_indices>},
                       {"adaptive_max_pool2d",
                        adaptive_largest<adaptive_max_pool2d, adaptive_max_pool2d_with_indices>},
                       {"adaptive_max_pool3d",
                        adaptive_largest<adaptive_max_pool3d, adaptive_max_pool3d_with_indices>},
                   });

}  // namespace
}  // namespace conformance
