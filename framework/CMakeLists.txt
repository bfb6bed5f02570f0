find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(TBB REQUIRED)
find_package(OpenBLAS REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ember ${sources})
add_library(ember::ember ALIAS ember)

target_compile_features(ember PUBLIC cxx_std_20)
target_include_directories(ember PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(ember SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
target_link_libraries(ember PRIVATE fmt::fmt hwy::hwy TBB::tbb ${OpenBLAS_LIBRARIES})

# Without contraction, a formula gives the same bits wherever it is inlined.
target_compile_options(ember PRIVATE -ffp-contract=off -fno-math-errno)
target_compile_definitions(ember PRIVATE
  HWY_COMPILE_ALL_ATTAINABLE
  HWY_BROKEN_EMU128=1 # the fallback is the scalar target with every compiler
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
