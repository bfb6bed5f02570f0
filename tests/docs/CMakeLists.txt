# The C++ blocks of each of these pages form a program, which is built and run.
foreach(name tutorial from-pytorch)
  set(page ${PROJECT_SOURCE_DIR}/docs/${name}.md)
  add_custom_command(
    OUTPUT ${name}.cpp
    COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DSOURCE=${name}.cpp
            -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
    DEPENDS ${page} extract.cmake)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE ember::ember)
  target_compile_options(${name} PRIVATE -O0)
  # clang-tidy may run before the source exists.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

set(accuracy "test accuracy (0\\.9[5-9]|1)")
add_output_test(tutorial "slope [^ ]*2.0, 4.0, 6.0.*epoch 20.*${accuracy}" tutorial)
add_output_test(tutorial_resumed ${accuracy} tutorial --resume)
add_output_test(from-pytorch "accuracy (0\\.9|1)" from-pytorch)
set_tests_properties(tutorial PROPERTIES FIXTURES_SETUP tutorial_checkpoint)
set_tests_properties(tutorial_resumed PROPERTIES FIXTURES_REQUIRED tutorial_checkpoint
                     FAIL_REGULAR_EXPRESSION "epoch 1")
