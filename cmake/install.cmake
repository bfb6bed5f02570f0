include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/ember)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ember)

install(TARGETS ember EXPORT ember-targets INCLUDES DESTINATION ${header_dir})
install(TARGETS ember_distributed EXPORT ember-distributed-targets)
install(EXPORT ember-distributed-targets NAMESPACE ember:: DESTINATION ${package_dir})
install(EXPORT ember-targets NAMESPACE ember:: DESTINATION ${package_dir})

install(SCRIPT cmake/install_headers.cmake)
install(CODE "ember_install_headers(\"${PROJECT_SOURCE_DIR}\" \"${header_dir}\")")

get_target_property(library_type ember TYPE)
get_target_property(has_mpi ember_distributed EMBER_HAS_MPI)
configure_file(cmake/ember-config.cmake.in ember-config.cmake @ONLY)
write_basic_package_version_file(ember-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ember-config.cmake ${PROJECT_BINARY_DIR}/ember-config-version.cmake
              cmake/c_libraries.cmake
        DESTINATION ${package_dir})

# A static library leaves its dependencies for the user's program to link.
if(library_type STREQUAL "STATIC_LIBRARY")
  set(pc_requires "fmt libhwy tbb zlib libzip libutf8proc")
  set(pc_libs "-pthread -ldl")
  if(EMBER_CUDA)
    string(APPEND pc_libs " -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -lrt")
  endif()
endif()
file(RELATIVE_PATH pc_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR}/ember)
configure_file(cmake/ember.pc.in ember.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ember.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME ember-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
