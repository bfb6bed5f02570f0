# Defines ember::openblas. Where several flavours of OpenBLAS are installed it takes the pthread one,
# the only one that several threads can call at once without a lock or a side effect.

find_library(EMBER_OPENBLAS_LIBRARY NAMES openblasp openblas PATH_SUFFIXES openblas-pthread)
find_path(EMBER_OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-pthread openblas)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(EmberOpenBLAS
  REQUIRED_VARS EMBER_OPENBLAS_LIBRARY EMBER_OPENBLAS_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Ember needs OpenBLAS (libopenblas-pthread-dev on Debian and Ubuntu)")

if(EmberOpenBLAS_FOUND AND NOT TARGET ember::openblas)
  add_library(ember::openblas UNKNOWN IMPORTED)
  set_target_properties(ember::openblas PROPERTIES
    IMPORTED_LOCATION ${EMBER_OPENBLAS_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${EMBER_OPENBLAS_INCLUDE_DIR})
endif()
