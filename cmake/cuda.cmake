# Settles EMBER_CUDA, and finds what it needs.

function(find_cudnn)
  find_path(EMBER_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${ARGN})
  find_library(EMBER_CUDNN_LIBRARY NAMES libcudnn.so.9
               HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/../lib64 ${ARGN})
endfunction()

# Sets EMBER_HAS_CUDNN_FRONTEND. Ember redirects the front end's calls into cuDNN, which differ from
# release to release, so it takes only the one that install_cudnn_frontend in scripts/setup.sh pins.
function(find_cudnn_frontend)
  find_path(EMBER_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${EMBER_CUDNN_INCLUDE_DIR})
  set(header ${EMBER_CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h)
  if(EXISTS ${header})
    file(STRINGS ${header} version REGEX "define CUDNN_FRONTEND_M..OR_VERSION")
  endif()
  if(version MATCHES "MAJOR_VERSION 1;.*MINOR_VERSION 18$")
    set(EMBER_HAS_CUDNN_FRONTEND ON PARENT_SCOPE)
  else()
    set(EMBER_HAS_CUDNN_FRONTEND OFF PARENT_SCOPE)
    message(NOTICE "Ember is built without flash attention: set EMBER_CUDNN_FRONTEND_INCLUDE_DIR to "
                   "the include folder of nvidia-cudnn-frontend 1.18")
  endif()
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
  find_cudnn_frontend()
  # A toolkit may lack these three, which PyTorch's packages then supply.
  find_path(EMBER_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_path(EMBER_CUSPARSE_INCLUDE_DIR cusparse.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  find_path(EMBER_CUSOLVER_INCLUDE_DIR cusolverDn.h
            HINTS ${CUDAToolkit_INCLUDE_DIRS} ${EMBER_CUBLAS_INCLUDE_DIR} REQUIRED)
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
