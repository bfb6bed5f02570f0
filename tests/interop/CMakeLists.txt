# The C++ side of the tests, which Python loads. tests/interop/run builds it.
add_library(interop_bridge MODULE EXCLUDE_FROM_ALL autocast.cpp bridge.cpp training.cpp)
target_link_libraries(interop_bridge PRIVATE ember::ember)
target_compile_options(interop_bridge PRIVATE -O0)

if(TARGET gpt)
  add_executable(run_tokenizer EXCLUDE_FROM_ALL run_tokenizer.cpp)
  target_link_libraries(run_tokenizer PRIVATE ember::models)
  target_compile_options(run_tokenizer PRIVATE -O0)
endif()

if(TARGET classify_image)
  add_executable(run_model EXCLUDE_FROM_ALL run_model.cpp)
  target_link_libraries(run_model PRIVATE example_models)
  target_compile_options(run_model PRIVATE -O0)
endif()
