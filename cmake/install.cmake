include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/ember)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ember)

install(TARGETS ember EXPORT ember-targets INCLUDES DESTINATION ${header_dir})
install(EXPORT ember-targets NAMESPACE ember:: DESTINATION ${package_dir})

install(SCRIPT cmake/install_headers.cmake)
install(CODE "ember_install_headers(\"${PROJECT_SOURCE_DIR}\" \"${header_dir}\")")

get_target_property(library_type ember TYPE)
configure_file(cmake/ember-config.cmake.in ember-config.cmake @ONLY)
write_basic_package_version_file(ember-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/ember-config.cmake ${PROJECT_BINARY_DIR}/ember-config-version.cmake
        DESTINATION ${package_dir})
