file(GLOB sources CONFIGURE_DEPENDS *.cpp rows/*.cpp)
add_batched_executable(op_table ${sources})
target_link_libraries(op_table PRIVATE test_options)
set_target_properties(op_table PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_source_files_properties(coverage.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# For bench/sweep: the rows without the checks, and optimised. At -O0 the linker could take their
# copies of inline functions for the library too.
list(FILTER sources EXCLUDE REGEX "/(checks|coverage)\\.cpp$")
add_executable(op_sweep EXCLUDE_FROM_ALL ${sources})
target_link_libraries(op_sweep PRIVATE ember::ember doctest::doctest)
target_compile_definitions(op_sweep PRIVATE DOCTEST_CONFIG_DISABLE)
set_target_properties(op_sweep PROPERTIES
  UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME op_table COMMAND op_table --test-suite-exclude=coverage)
add_device_test(cuda_op_table op_table --device cuda --large 20000 --test-suite-exclude=coverage)
add_test(NAME op_coverage COMMAND op_table --test-suite=coverage)

# The longest tests start first, or they would run alone at the end.
get_directory_property(table_tests TESTS)
set_tests_properties(${table_tests} PROPERTIES COST 1000)
