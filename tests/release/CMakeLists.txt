# The release's examples and public headers, built against an installed Ember. See `run`.
cmake_minimum_required(VERSION 3.25)
project(release LANGUAGES CXX)

set(RELEASE "" CACHE PATH "A folder with the release's examples/, and its installed headers in installed/")

find_package(ember 0.1 REQUIRED COMPONENTS distributed)

include_directories(${RELEASE})
add_subdirectory(${RELEASE}/examples examples)

# Each header that declares public names is included by its released path, in a source of its own.
file(GLOB_RECURSE headers RELATIVE ${RELEASE}/installed ${RELEASE}/installed/framework/*.hpp)
add_library(public_headers OBJECT)
target_link_libraries(public_headers PRIVATE ember::ember)
foreach(header ${headers})
  file(READ ${RELEASE}/installed/${header} code)
  string(REGEX REPLACE "\nnamespace ember {(\nclass [A-Za-z]+;)+\n}" "" code "${code}") # only forward
  string(REGEX REPLACE "\nnamespace [a-z:]+::detail {" "" code "${code}")
  if(code MATCHES "\nnamespace ember")
    file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
    target_sources(public_headers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
  endif()
endforeach()
