# Finds OpenBLAS's library and headers. Where several flavours are installed it takes the pthread one,
# the only one that several threads can call at once without a lock or a side effect.

find_library(EMBER_OPENBLAS_LIBRARY NAMES openblasp openblas PATH_SUFFIXES openblas-pthread)
find_path(EMBER_OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-pthread openblas)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(EmberOpenBLAS
  REQUIRED_VARS EMBER_OPENBLAS_LIBRARY EMBER_OPENBLAS_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Ember needs OpenBLAS (libopenblas-pthread-dev on Debian and Ubuntu)")
