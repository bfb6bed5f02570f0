cmake_policy(VERSION 3.25)

# A header is public if ember.hpp includes it, directly or not. This runs at install time, so the
# list is never stale.
macro(ember_install_headers root destination)
  set(header_dir "${destination}")
  cmake_path(ABSOLUTE_PATH header_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  set(pending include/ember.hpp)
  set(installed)
  while(pending)
    list(POP_FRONT pending header)
    if(NOT header IN_LIST installed)
      list(APPEND installed ${header})
      cmake_path(GET header PARENT_PATH folder)
      string(REGEX REPLACE "^include$" "" folder ${folder})
      file(INSTALL "${root}/${header}" DESTINATION "${header_dir}/${folder}")

      file(STRINGS "${root}/${header}" includes REGEX "^#include \"")
      list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
      list(APPEND pending ${includes})
    endif()
  endwhile()
endmacro()
