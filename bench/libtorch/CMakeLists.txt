# libtorch's side of the benchmarks, which bench/compare configures.

cmake_minimum_required(VERSION 3.25)
project(ember_bench_libtorch LANGUAGES CXX)

set(LIBTORCH "" CACHE PATH "The folder that holds libtorch's include/ and lib/")

# find_package(Torch) would also ask for the development files of libtorch's own dependencies.
add_library(libtorch INTERFACE)
target_compile_features(libtorch INTERFACE cxx_std_20)
target_include_directories(libtorch SYSTEM INTERFACE
  ${LIBTORCH}/include ${LIBTORCH}/include/torch/csrc/api/include)
target_link_directories(libtorch INTERFACE ${LIBTORCH}/lib)
target_link_libraries(libtorch INTERFACE torch_cpu c10)

file(GLOB sources CONFIGURE_DEPENDS ../harness/*.cpp ../workloads/*.cpp)
add_executable(bench_libtorch device.cpp ${sources})
set_target_properties(bench_libtorch PROPERTIES UNITY_BUILD_BATCH_SIZE 0) # with CMAKE_UNITY_BUILD
target_include_directories(bench_libtorch PRIVATE . ../..)
target_link_libraries(bench_libtorch PRIVATE libtorch)
if(EXISTS ${LIBTORCH}/lib/libtorch_cuda.so)
  # Nothing calls it by name: it registers its kernels when it is loaded.
  target_link_libraries(bench_libtorch PRIVATE -Wl,--no-as-needed torch_cuda -Wl,--as-needed)
endif()

add_executable(footprint_libtorch footprint.cpp)
target_link_libraries(footprint_libtorch PRIVATE libtorch)
