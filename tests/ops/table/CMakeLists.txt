file(GLOB sources CONFIGURE_DEPENDS *.cpp rows/*.cpp)
add_batched_executable(op_table ${sources})
target_link_libraries(op_table PRIVATE test_options)
set_target_properties(op_table PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_source_files_properties(coverage.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_test(NAME op_table COMMAND op_table --test-suite-exclude=coverage)
add_device_test(cuda_op_table op_table --device cuda --large 20000 --test-suite-exclude=coverage)
add_test(NAME op_coverage COMMAND op_table --test-suite=coverage)
