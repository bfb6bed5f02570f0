# A user's project. It finds an installed Ember, or fetches one if EMBER_URL is set.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(EMBER_URL)
  include(FetchContent)
  FetchContent_Declare(ember GIT_REPOSITORY ${EMBER_URL} GIT_TAG ${EMBER_COMMIT})
  FetchContent_MakeAvailable(ember)
else()
  find_package(ember 0.1 REQUIRED COMPONENTS distributed)
endif()

# `run` copies the tour and the programs of tests/api here.
file(GLOB api_sources api/*.cpp)
foreach(source train.cpp tour.cpp ${api_sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ember::ember)
endforeach()

add_executable(ranks ranks.cpp)
target_link_libraries(ranks PRIVATE ember::distributed)

if(WITH_MODELS)
  add_executable(models models.cpp)
  target_link_libraries(models PRIVATE ember::models)
endif()

# Ember can be linked into a shared library as well.
add_library(plugin SHARED train.cpp)
target_link_libraries(plugin PRIVATE ember::ember)
target_link_options(plugin PRIVATE LINKER:--no-undefined)
