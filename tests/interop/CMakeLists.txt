# The C++ side of the tests, which Python loads. tests/interop/run builds it.
add_library(interop_bridge MODULE EXCLUDE_FROM_ALL bridge.cpp training.cpp)
target_link_libraries(interop_bridge PRIVATE ember::ember)
target_compile_options(interop_bridge PRIVATE -O0)
