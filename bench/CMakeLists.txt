# Ember's side of the benchmarks. libtorch's side is a project of its own, in libtorch/, so that no
# change to Ember rebuilds it. bench/compare builds and runs both.

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp workloads/*.cpp)
add_executable(bench_ember EXCLUDE_FROM_ALL ember/device.cpp ${sources})
set_target_properties(bench_ember PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# An ordinary build only shows that the workloads compile and link, which is far quicker unoptimised.
add_batched_executable(bench_unoptimised ember/device.cpp ${sources})
target_compile_options(bench_unoptimised PRIVATE -O0)

foreach(program bench_ember bench_unoptimised)
  target_include_directories(${program} PRIVATE ember) # for adapter.hpp
  target_link_libraries(${program} PRIVATE ember::ember)
endforeach()

add_executable(sharded_tables sharded_tables.cpp harness/data.cpp)
target_link_libraries(sharded_tables PRIVATE ember::distributed)

add_executable(footprint_ember ember/footprint.cpp)
target_link_libraries(footprint_ember PRIVATE ember::ember)

# It measures the machine, so unlike Ember it is compiled for this one.
add_executable(peaks_ember EXCLUDE_FROM_ALL peaks.cpp)
target_link_libraries(peaks_ember PRIVATE ember::ember)
target_compile_options(peaks_ember PRIVATE -march=native -ffp-contract=fast)
