# build/tests/test_cuda runs on a GPU or in the emulator. The *_test.cu files need the emulator.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_batched_executable(test_cuda ${sources})
set_target_properties(test_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(test_cuda PRIVATE test_main)
target_compile_definitions(test_cuda PRIVATE HAS_CUDNN_FRONTEND=$<BOOL:${EMBER_HAS_CUDNN_FRONTEND}>)
add_device_test(cuda test_cuda)

if(EMBER_CUDA STREQUAL "emulated")
  file(GLOB kernels CONFIGURE_DEPENDS *_test.cu)
  emulate_kernels(${kernels})
  target_sources(test_cuda PRIVATE ${kernels})
  target_link_libraries(test_cuda PRIVATE ember_emulated)
  add_test(NAME cuda_contexts COMMAND test_cuda --no-skip "--test-case=using cuda:1*")
  set_tests_properties(cuda_contexts PROPERTIES LABELS cuda)

  add_test(NAME cuda_direct_convolution
           COMMAND conformance --device cuda ${PROJECT_SOURCE_DIR}/tests/conformance/cases/conv.jsonl.gz)
  set_tests_properties(cuda_direct_convolution PROPERTIES
    LABELS cuda ENVIRONMENT EMBER_CUDNN_ENGINES=none)

  if(EMBER_BUILD_BENCHMARKS AND EMBER_HAS_CUDNN_FRONTEND)
    add_test(NAME benchmarks_run_on_cudnn
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/benchmarks_on_cudnn $<TARGET_FILE:bench_unoptimised>)
    set_tests_properties(benchmarks_run_on_cudnn PROPERTIES LABELS cuda)
    add_dependencies(device_tests bench_unoptimised)
  endif()
endif()

if(NOT EMBER_CUDA STREQUAL "emulated")
  add_test(NAME cpu_loads_no_cuda
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:conformance>
                   -DCASES=${PROJECT_SOURCE_DIR}/tests/conformance/cases/matmul.jsonl.gz
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/loads_no_library.cmake)
endif()
