cmake_minimum_required(VERSION 3.25)
project(ember VERSION 0.1.0 DESCRIPTION "A small deep-learning framework" LANGUAGES CXX)

option(EMBER_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)

add_subdirectory(framework)

if(EMBER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
