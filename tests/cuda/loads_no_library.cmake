# Fails if PROGRAM, left on the CPU, so much as looks for a library of NVIDIA's.

cmake_policy(VERSION 3.25)

function(find_libraries)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LD_DEBUG=libs ${PROGRAM} ${ARGN}
                  OUTPUT_QUIET ERROR_VARIABLE searches RESULT_VARIABLE status)
  string(REGEX MATCHALL "find library=lib(cu|nv)[a-zA-Z]*" libraries "${searches}")
  return(PROPAGATE libraries status)
endfunction()

find_libraries(${CASES})
if(libraries OR NOT status EQUAL 0)
  message(FATAL_ERROR "On the CPU it ended with ${status}, and looked for: ${libraries}")
endif()

find_libraries(--device cuda ${CASES})
if(NOT libraries MATCHES "libcuda")
  message(FATAL_ERROR "Not even --device cuda looked for the driver, so this test is blind")
endif()
