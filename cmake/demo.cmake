# scripts/demo compiles without optimisation, but for the few sources in which the text classifier
# spends its time. To find them again, profile it in an ordinary build.

set(hot_sources
  elementwise/block_kernels.cpp
  elementwise/random_kernels.cpp
  gemm/gemm_kernels.cpp
  nn/cross_entropy.cpp
  nn/update.cpp
  rows/gather_reduce.cpp
  rows/group.cpp)

foreach(source ${hot_sources})
  set(path ${PROJECT_SOURCE_DIR}/framework/backend/cpu/${source})
  if(NOT EXISTS ${path})
    message(FATAL_ERROR "The demo optimises ${path}, which does not exist")
  endif()
  set_property(SOURCE ${path} TARGET_DIRECTORY ember APPEND PROPERTY COMPILE_OPTIONS -O3)
  # Ahead of the library, or the linker could take unoptimised copies of their inline functions.
  target_sources(text_classifier PRIVATE "$<FILTER:$<TARGET_OBJECTS:ember>,INCLUDE,/cpu/${source}>")
endforeach()

target_compile_options(ember_example_text PRIVATE -O3)
target_compile_options(text_classifier PRIVATE -O3)
