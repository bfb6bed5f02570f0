find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp families/*.cpp)
add_batched_executable(conformance ${sources})
target_link_libraries(conformance PRIVATE ember::ember nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_options(conformance PRIVATE -O0)
set_target_properties(conformance PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

file(GLOB families CONFIGURE_DEPENDS cases/*.jsonl.gz)
foreach(cases ${families})
  cmake_path(GET cases STEM family)
  add_test(NAME conformance_${family} COMMAND conformance ${cases})
  add_device_test(cuda_conformance_${family} conformance --device cuda ${cases})
endforeach()

add_test(NAME conformance_self_test
         COMMAND ${CMAKE_COMMAND} -DRUNNER=$<TARGET_FILE:conformance>
                 "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/self_test/check.cmake)
