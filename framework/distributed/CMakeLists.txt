# ember::distributed is a library of its own, so that a program without it never loads MPI.

set(MPI_CXX_SKIP_MPICXX ON)
if(NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS CXX)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(no_)?(mpi|nccl)\\.cpp$")
add_library(ember_distributed ${sources})
add_library(ember::distributed ALIAS ember_distributed)
target_link_libraries(ember_distributed PUBLIC ember PRIVATE fmt::fmt)
set_target_properties(ember_distributed PROPERTIES
  EXPORT_NAME distributed
  POSITION_INDEPENDENT_CODE ON
  DEFINE_SYMBOL ""
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH $ORIGIN
  INSTALL_RPATH_USE_LINK_PATH ON
  EXCLUDE_FROM_ALL $<NOT:$<BOOL:${EMBER_INSTALL}>>
  EMBER_HAS_MPI "${MPI_CXX_FOUND}")

if(MPI_CXX_FOUND)
  target_sources(ember_distributed PRIVATE transport/mpi.cpp)
  target_link_libraries(ember_distributed PRIVATE MPI::MPI_CXX)
else()
  message(STATUS "There is no MPI (libopenmpi-dev), so every process group is a group of one")
  target_sources(ember_distributed PRIVATE transport/no_mpi.cpp)
endif()

# NCCL is not linked: it is opened on first use.
if(EMBER_CUDA AND EMBER_NCCL_INCLUDE_DIR)
  target_sources(ember_distributed PRIVATE transport/nccl.cpp)
  target_include_directories(ember_distributed SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${EMBER_NCCL_INCLUDE_DIR})
  if(NOT EMBER_CUDA STREQUAL "emulated") # a shared ember does not export its copy of the runtime
    target_link_libraries(ember_distributed PRIVATE $<LINK_ONLY:CUDA::cudart_static>)
  endif()
else()
  target_sources(ember_distributed PRIVATE transport/no_nccl.cpp)
endif()

batch_by_folder(ember_distributed)
