# Settles EMBER_CUDA, and finds what it needs.

function(find_cudnn)
  find_path(EMBER_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${ARGN})
  find_library(EMBER_CUDNN_LIBRARY NAMES libcudnn.so.9
               HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/../lib64 ${ARGN})
endfunction()

if(NOT DEFINED EMBER_CUDA)
  set(found OFF)
  if(NOT CMAKE_CROSSCOMPILING AND NOT EMBER_SANITIZER)
    find_package(CUDAToolkit 13 QUIET)
  endif()
  if(CUDAToolkit_FOUND)
    find_cudnn()
    if(EMBER_CUDNN_INCLUDE_DIR AND EMBER_CUDNN_LIBRARY)
      set(found ON)
    else()
      message(WARNING "Ember is built without CUDA: the toolkit is there, but cuDNN 9 is not")
    endif()
  endif()
  set(EMBER_CUDA ${found} CACHE STRING "ON, OFF, or emulated (for tests: kernels run on the CPU)")
endif()

if(EMBER_CUDA)
  find_package(CUDAToolkit 13 REQUIRED)
  find_cudnn(REQUIRED)
  # A toolkit may lack these two, which PyTorch's packages then supply.
  find_path(EMBER_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_path(EMBER_CUSPARSE_INCLUDE_DIR cusparse.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_path(EMBER_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS}) # optional
endif()

if(EMBER_CUDA AND NOT EMBER_CUDA STREQUAL "emulated")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # newer GPUs compile the PTX of the last
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  enable_language(CUDA)
endif()
