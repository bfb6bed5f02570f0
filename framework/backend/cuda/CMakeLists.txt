# The back end has targets of its own, so that its flags reach no other object. ember_cuda has what the
# emulator changes. ember_cuda_host is compiled alike with and without it, so ccache does that once.

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/runtime/library\\.cpp$")
add_library(ember_cuda OBJECT ${kernels} runtime/library.cpp)
add_library(ember_cuda_host OBJECT ${host_sources})
batch_by_folder(ember_cuda_host)

foreach(part ember_cuda ember_cuda_host)
  target_sources(ember PRIVATE $<TARGET_OBJECTS:${part}>)
  set_target_properties(${part} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_STANDARD 20
    CUDA_RUNTIME_LIBRARY None)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${part} SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${EMBER_CUBLAS_INCLUDE_DIR} ${EMBER_CUSPARSE_INCLUDE_DIR}
    ${EMBER_CUSOLVER_INCLUDE_DIR} ${EMBER_CUDNN_INCLUDE_DIR})
  target_link_libraries(${part} PRIVATE fmt::fmt)
endforeach()

# The vendor's libraries are not linked: they are opened on first use.
cmake_path(GET EMBER_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
set_source_files_properties(runtime/library.cpp PROPERTIES COMPILE_DEFINITIONS
  "EMBER_TOOLKIT_FOLDER=\"${CUDAToolkit_LIBRARY_DIR}\";EMBER_CUDNN_FOLDER=\"${cudnn_folder}\"")

# Optimising the front end would take three times as long, and it only describes graphs.
if(EMBER_HAS_CUDNN_FRONTEND)
  set_source_files_properties(nn/cudnn_frontend.cpp PROPERTIES
    COMPILE_DEFINITIONS EMBER_HAS_CUDNN_FRONTEND
    COMPILE_OPTIONS "-isystem${EMBER_CUDNN_FRONTEND_INCLUDE_DIR};-O0;-g0")
endif()

if(EMBER_CUDA STREQUAL "emulated")
  include(${PROJECT_SOURCE_DIR}/tests/emulator/emulate.cmake)
  batch_by_folder(ember_cuda)
  return()
endif()

batch_by_folder(ember_cuda)
target_link_libraries(ember PRIVATE $<LINK_ONLY:CUDA::cudart_static>)
set(nvcc_flags
  -std=c++20 # CMake 3.25 cannot ask nvcc for it
  --expt-relaxed-constexpr --extended-lambda
  --fmad=false # a formula gives the same bits wherever it is inlined
  --compress-mode=size
  -Xcompiler=-Wall,-Wextra)
target_compile_options(ember_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
