# Ember's side of the benchmarks. libtorch's side is a project of its own, in libtorch/, so that no
# change to Ember rebuilds it. bench/compare builds and runs both.

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp workloads/*.cpp)
add_executable(bench_ember ember/device.cpp ${sources})
target_include_directories(bench_ember PRIVATE ember) # for adapter.hpp
target_link_libraries(bench_ember PRIVATE ember::ember)

add_executable(footprint_ember ember/footprint.cpp)
target_link_libraries(footprint_ember PRIVATE ember::ember)

# It measures the machine, so unlike Ember it is compiled for this one.
add_executable(peaks_ember EXCLUDE_FROM_ALL peaks.cpp)
target_link_libraries(peaks_ember PRIVATE ember::ember)
target_compile_options(peaks_ember PRIVATE -march=native -ffp-contract=fast)
