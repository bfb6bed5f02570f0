find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(EMBER_STB_LIBRARY stb)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(example_support STATIC ${support_sources})
target_link_libraries(example_support PUBLIC ember::ember ember::utf8proc PRIVATE CLI11::CLI11)

file(GLOB model_sources CONFIGURE_DEPENDS models/*.cpp)
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
if(EMBER_STB_LIBRARY)
  target_link_libraries(example_support PUBLIC ${EMBER_STB_LIBRARY})
else()
  message(STATUS "Leaving out classify_image and video_autoencoder, which need stb (libstb-dev)")
  list(FILTER model_sources EXCLUDE REGEX "/(picture|picture_folder|image_model)\\.cpp$")
  list(FILTER programs EXCLUDE REGEX "/(classify_image|video_autoencoder)\\.cpp$")
endif()

add_library(example_models STATIC ${model_sources})
target_link_libraries(example_models PUBLIC example_support PRIVATE nlohmann_json::nlohmann_json)

foreach(library example_support example_models)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON)
  batch_by_folder(${library})
endforeach()

# Optimising CLI11 or the JSON library would take longer than compiling any example.
set_source_files_properties(support/command_line.cpp models/model_folder.cpp models/image_model.cpp
                            models/language_model.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Each NAME.cpp becomes build/examples/NAME.
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  if(name MATCHES "^(gpt|classify_image)$")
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
