# ember::models: the networks and the tokenizer, for the examples and for a project that fetches Ember.

find_package(nlohmann_json REQUIRED)
find_library(EMBER_PCRE2_LIBRARY pcre2-8)
find_path(EMBER_PCRE2_INCLUDE_DIR pcre2.h)
find_library(EMBER_STB_LIBRARY stb)

function(ember_tune_library library)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${library} PRIVATE -fno-semantic-interposition)
  batch_by_folder(${library})
endfunction()

# What the models share with the other examples.
set(support ${PROJECT_SOURCE_DIR}/examples/support)
add_library(ember_example_text STATIC ${support}/files.cpp ${support}/text.cpp)
target_link_libraries(ember_example_text PUBLIC ember::ember ember::utf8proc)
ember_tune_library(ember_example_text)

if(NOT EMBER_PCRE2_LIBRARY OR NOT EMBER_PCRE2_INCLUDE_DIR)
  message(STATUS "Leaving out ember::models, which needs PCRE2 (libpcre2-dev)")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "_task\\.cpp$") # a program's command line
if(NOT EMBER_STB_LIBRARY)
  list(FILTER sources EXCLUDE REGEX "/(picture|picture_folder|image_model)\\.cpp$")
endif()
add_library(ember_models STATIC ${sources})
add_library(ember::models ALIAS ember_models)
target_include_directories(ember_models SYSTEM PRIVATE ${EMBER_PCRE2_INCLUDE_DIR})
target_link_libraries(ember_models PUBLIC ember_example_text nlohmann_json::nlohmann_json
                      PRIVATE ${EMBER_PCRE2_LIBRARY})
if(EMBER_STB_LIBRARY)
  target_link_libraries(ember_models PRIVATE ${EMBER_STB_LIBRARY})
endif()
ember_tune_library(ember_models)

# These read small files, and optimising the JSON library would take longer than compiling any example.
set_source_files_properties(model_folder.cpp image_model.cpp gpt_folder.cpp llama_folder.cpp
                            bert_folder.cpp PROPERTIES COMPILE_OPTIONS -O0)
