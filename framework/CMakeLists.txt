list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

# The installed package finds these again: see cmake/ember-config.cmake.in.
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(TBB REQUIRED)
find_package(ZLIB REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/c_libraries.cmake)
if(ember_missing_libraries)
  message(FATAL_ERROR "Ember needs ${ember_missing_libraries}")
endif()
foreach(library zip utf8proc)
  find_path(EMBER_${library}_INCLUDE_DIR ${library}.h REQUIRED)
  target_include_directories(ember::${library} INTERFACE ${EMBER_${library}_INCLUDE_DIR})
endforeach()

find_package(EmberOpenBLAS REQUIRED)
find_package(dlpack REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(EMBER_xxhash_INCLUDE_DIR xxhash.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/framework/(backend/cuda/.*|backend/runtime/no_cuda\\.cpp|distributed/.*)$")
add_library(ember ${sources})
add_library(ember::ember ALIAS ember)

target_compile_features(ember PUBLIC cxx_std_20)
target_include_directories(ember PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(ember PRIVATE fmt::fmt hwy::hwy TBB::tbb ZLIB::ZLIB ember::zip ember::utf8proc
  ${CMAKE_DL_LIBS})

# Headers alone, which the installed package does not need.
target_link_libraries(ember PRIVATE
  $<BUILD_INTERFACE:dlpack::dlpack> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(ember SYSTEM PRIVATE ${EMBER_xxhash_INCLUDE_DIR})

# OpenBLAS is not linked: the one file that calls it opens it on first use.
set_source_files_properties(backend/cpu/gemm/blas.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem;${EMBER_OPENBLAS_INCLUDE_DIR}"
  COMPILE_DEFINITIONS EMBER_OPENBLAS_LIBRARY="${EMBER_OPENBLAS_LIBRARY}")

# On x86, g++ mixes independent instructions only when it is asked to.
set_property(SOURCE backend/cpu/elementwise/map_kernels.cpp APPEND PROPERTY COMPILE_OPTIONS
             "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# The static and the shared library are made of the same objects, so either can go into a plugin.
set_target_properties(ember PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  DEFINE_SYMBOL ""
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(ember PROPERTIES SYSTEM ON) # the user's warnings skip our headers
endif()

target_compile_options(ember PRIVATE
  -ffp-contract=off # a formula gives the same bits wherever it is inlined
  -fno-math-errno
  -fno-semantic-interposition) # position-independent code may still inline its own functions
set(disabled HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 ${EMBER_DISABLED_TARGETS})
list(JOIN disabled "|" disabled)
target_compile_definitions(ember PRIVATE
  HWY_COMPILE_ALL_ATTAINABLE
  HWY_BROKEN_EMU128=1 # the fallback is the scalar target with every compiler
  "HWY_DISABLED_TARGETS=(${disabled})")

if(EMBER_CUDA)
  add_subdirectory(backend/cuda)
else()
  target_sources(ember PRIVATE backend/runtime/no_cuda.cpp)
endif()

# Only with CMAKE_UNITY_BUILD. Otherwise each source is optimised, and shown to compile, by itself.
batch_by_folder(ember)

add_subdirectory(distributed)
