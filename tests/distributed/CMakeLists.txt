# Every rank runs all of build/tests/test_distributed. Ranks speak over loopback or shared memory.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_batched_executable(test_distributed collectives_test.cpp data_parallel_test.cpp
                       sharding_test.cpp training_test.cpp)
target_link_libraries(test_distributed PRIVATE test_main ember::distributed)
add_test(NAME distributed_alone COMMAND test_distributed)

if(EMBER_CUDA AND EMBER_NCCL_INCLUDE_DIR)
  add_executable(test_nccl nccl_test.cpp)
  target_link_libraries(test_nccl PRIVATE test_main ember::distributed)
  add_device_test(nccl test_nccl)
endif()

if(EMBER_CUDA STREQUAL "emulated")
  target_sources(test_distributed PRIVATE gpu_exchange_test.cpp)
  target_sources(test_nccl PRIVATE nccl_faults_test.cpp)
  target_link_libraries(test_distributed PRIVATE ember_emulated)
  target_link_libraries(test_nccl PRIVATE ember_emulated)
  # Work that waits for another rank is late in every mode.
  set_tests_properties(nccl_forward PROPERTIES ENVIRONMENT_MODIFICATION ${late_work})
endif()

get_target_property(has_mpi ember_distributed EMBER_HAS_MPI)
if(NOT has_mpi)
  return()
endif()

set(ranks ${CMAKE_CURRENT_SOURCE_DIR}/ranks)
add_test(NAME distributed_2_ranks COMMAND ${ranks} 2 $<TARGET_FILE:test_distributed>)
add_test(NAME distributed_3_ranks COMMAND ${ranks} 3 $<TARGET_FILE:test_distributed>)
add_test(NAME distributed_3_ranks_tcp COMMAND ${ranks} 3 --mca btl self,tcp $<TARGET_FILE:test_distributed>)
if(EMBER_CUDA)
  add_dependencies(device_tests test_distributed)
  foreach(gpu own shared) # by NCCL if there are two GPUs, and by way of the host
    add_test(NAME distributed_${gpu}_gpu
             COMMAND ${ranks} 2 -x EMBER_TEST_GPU=${gpu} $<TARGET_FILE:test_distributed>)
    set_tests_properties(distributed_${gpu}_gpu PROPERTIES LABELS cuda)
    if(EMBER_CUDA STREQUAL "emulated")
      set_tests_properties(distributed_${gpu}_gpu PROPERTIES
        ENVIRONMENT EMBER_STREAMS=deferred ENVIRONMENT_MODIFICATION ${late_work})
    else()
      set_tests_properties(distributed_${gpu}_gpu PROPERTIES SKIP_REGULAR_EXPRESSION ${no_gpu})
    endif()
  endforeach()
endif()

if(NOT EMBER_SANITIZER)
  add_executable(distributed_job job.cpp)
  target_link_libraries(distributed_job PRIVATE ember::distributed)
  target_compile_options(distributed_job PRIVATE -O0)
  foreach(check failures resume)
    add_test(NAME distributed_${check}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/jobs $<TARGET_FILE:distributed_job> ${check})
  endforeach()
endif()
