find_package(CLI11 REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(example_support STATIC ${support_sources})
target_link_libraries(example_support PUBLIC ember::ember PRIVATE CLI11::CLI11)
# Optimising CLI11 would take longer than compiling any example.
set_source_files_properties(support/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Each NAME.cpp becomes build/examples/NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
find_library(EMBER_STB_LIBRARY stb)
if(NOT EMBER_STB_LIBRARY)
  message(STATUS "Leaving out video_autoencoder, which needs stb (libstb-dev) to write its picture")
  list(FILTER sources EXCLUDE REGEX "/video_autoencoder.cpp$")
endif()
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_support)
endforeach()
if(TARGET video_autoencoder)
  target_link_libraries(video_autoencoder PRIVATE ${EMBER_STB_LIBRARY})
endif()
