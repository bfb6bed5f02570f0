find_package(CLI11 REQUIRED)

add_library(example_support STATIC support/command_line.cpp)
target_link_libraries(example_support PUBLIC ember::ember PRIVATE CLI11::CLI11)
# Optimising CLI11 would take longer than compiling any example.
target_compile_options(example_support PRIVATE -O0)

# Each NAME.cpp becomes build/examples/NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_support)
endforeach()
