# Ember's side of the benchmarks. libtorch's side is a project of its own, in libtorch/, so that no
# change to Ember rebuilds it. bench/compare builds and runs both.

file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp workloads/*.cpp)
add_executable(bench_ember EXCLUDE_FROM_ALL ember/device.cpp ${sources})
set_target_properties(bench_ember PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# This builds far quicker, and serves where times do not matter: in an ordinary build and the emulator.
add_batched_executable(bench_unoptimised ember/device.cpp ${sources})
target_compile_options(bench_unoptimised PRIVATE -O0)

foreach(program bench_ember bench_unoptimised)
  target_include_directories(${program} PRIVATE ember) # for adapter.hpp
  target_link_libraries(${program} PRIVATE ember::ember)
endforeach()

if(EMBER_CUDA STREQUAL "emulated")
  # Only this file differs, so ccache has the workloads from any other build.
  set_source_files_properties(ember/device.cpp PROPERTIES
    COMPILE_DEFINITIONS EMBER_EMULATED COMPILE_OPTIONS "-isystem;${CUDAToolkit_INCLUDE_DIRS}")
  find_package(Python3 3.11 QUIET)
  if(EMBER_BUILD_TESTS AND EMBER_CUDNN_FRONTEND_INCLUDE_DIR AND Python3_FOUND)
    add_dependencies(device_tests bench_unoptimised)
    add_test(NAME gpu_counts COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/gpu-counts
                                     --check --program $<TARGET_FILE:bench_unoptimised>)
    set_tests_properties(gpu_counts PROPERTIES LABELS cuda)
  endif()
endif()

add_executable(sharded_tables sharded_tables.cpp harness/data.cpp)
target_link_libraries(sharded_tables PRIVATE ember::distributed)

add_executable(footprint_ember ember/footprint.cpp)
target_link_libraries(footprint_ember PRIVATE ember::ember)

# It measures the machine, so unlike Ember it is compiled for this one.
add_executable(peaks_ember EXCLUDE_FROM_ALL peaks.cpp)
target_link_libraries(peaks_ember PRIVATE ember::ember)
target_compile_options(peaks_ember PRIVATE -march=native -ffp-contract=fast)
