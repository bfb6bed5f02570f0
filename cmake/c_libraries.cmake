# Imports libzip and utf8proc, whose CMake packages not every distribution ships, and lists those that
# are missing in ember_missing_libraries. The installed package includes this file too.
set(ember_missing_libraries)
foreach(ember_library zip utf8proc)
  find_library(EMBER_${ember_library}_LIBRARY ${ember_library})
  if(NOT EMBER_${ember_library}_LIBRARY)
    list(APPEND ember_missing_libraries lib${ember_library})
  elseif(NOT TARGET ember::${ember_library})
    add_library(ember::${ember_library} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(ember::${ember_library} PROPERTIES
      IMPORTED_LOCATION ${EMBER_${ember_library}_LIBRARY})
  endif()
endforeach()
