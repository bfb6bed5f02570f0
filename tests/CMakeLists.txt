find_package(doctest REQUIRED)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC ember::ember doctest::doctest)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# Tests spend their time in the library, so optimising them would only slow the build.
target_compile_options(test_main PUBLIC -O0)

# One program per layer: build/tests/test_core runs the *_test.cpp files of tests/core, and so on.
foreach(layer core backend sparse autograd ops nn optim data testing)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*_test.cpp)
  if(sources)
    add_executable(test_${layer} ${sources})
    target_link_libraries(test_${layer} PRIVATE test_main)
    add_test(NAME ${layer} COMMAND test_${layer})
  endif()
endforeach()
