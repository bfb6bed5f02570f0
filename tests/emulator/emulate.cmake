# Has the host compiler build the target ember_cuda against the emulator, in place of nvcc and the runtime.

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "EMBER_CUDA=emulated needs x86-64, but this is ${CMAKE_SYSTEM_PROCESSOR}")
endif()

file(GLOB_RECURSE emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
target_sources(ember_cuda PRIVATE ${emulator_sources})

if(NOT EMBER_NCCL_INCLUDE_DIR)
  message(FATAL_ERROR "EMBER_CUDA=emulated needs nccl.h")
endif()
target_include_directories(ember_cuda SYSTEM PRIVATE ${EMBER_NCCL_INCLUDE_DIR})

# The real cuDNN ranks engines that it compiles only if it can open a driver. The stand-in that asks
# it opens the toolkit's stub by its path, so the stub is on no library path.
find_file(EMBER_DRIVER_STUB stubs/libcuda.so
          HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/../lib64 NO_DEFAULT_PATH REQUIRED)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/vendor/cudnn_probe.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBER_DRIVER_STUB="${EMBER_DRIVER_STUB}")

# Tests with kernels of their own link this too.
add_library(ember_emulated INTERFACE)
target_include_directories(ember_emulated SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(ember_emulated INTERFACE EMBER_EMULATED)
target_compile_options(ember_emulated INTERFACE
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> # shared memory and spare lanes mislead it
  -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
target_link_libraries(ember_cuda PRIVATE ember_emulated)

# emulate_kernels(SOURCE...) has the host compiler read those files as CUDA.
function(emulate_kernels)
  set(flags -O1 -include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device.hpp)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()
emulate_kernels(${kernels})
