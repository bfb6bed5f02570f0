find_package(CLI11 REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "/(files|text)\\.cpp$") # those of ember_example_text
add_library(example_support STATIC ${support_sources})
target_link_libraries(example_support PUBLIC ember_example_text PRIVATE CLI11::CLI11)

file(GLOB programs CONFIGURE_DEPENDS *.cpp)
if(TARGET ember::models)
  # ember::models, and the command line of gpt.
  file(GLOB task_sources CONFIGURE_DEPENDS models/*_task.cpp)
  add_library(example_models STATIC ${task_sources})
  target_link_libraries(example_models PUBLIC ember::models example_support)
else()
  message(STATUS "Leaving out gpt, search and classify_image, which need PCRE2 (libpcre2-dev)")
  list(FILTER programs EXCLUDE REGEX "/(gpt|search|classify_image)\\.cpp$")
endif()

if(EMBER_STB_LIBRARY)
  target_link_libraries(example_support PUBLIC ${EMBER_STB_LIBRARY})
else()
  message(STATUS "Leaving out classify_image and video_autoencoder, which need stb (libstb-dev)")
  list(FILTER programs EXCLUDE REGEX "/(classify_image|video_autoencoder)\\.cpp$")
endif()

set_target_properties(example_support PROPERTIES UNITY_BUILD ON)
batch_by_folder(example_support)

# Optimising CLI11 would take longer than compiling any example.
set_source_files_properties(support/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Each NAME.cpp becomes build/examples/NAME.
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  if(name MATCHES "^(gpt|search|classify_image)$")
    target_link_libraries(${name} PRIVATE example_models)
  else()
    target_link_libraries(${name} PRIVATE example_support)
  endif()
endforeach()
file(GLOB click_log_sources CONFIGURE_DEPENDS click_log/*.cpp)
target_sources(recommender PRIVATE ${click_log_sources})
target_link_libraries(recommender PRIVATE ember::distributed)
set_target_properties(recommender PROPERTIES UNITY_BUILD ON)
batch_by_folder(recommender)
target_link_libraries(image_classifier PRIVATE ember::distributed)
target_link_libraries(text_classifier PRIVATE ember::distributed)
