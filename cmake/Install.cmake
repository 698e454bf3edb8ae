# What cmake --install puts in place: libraries, header, commands, CMake package and pkg-config file.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/convtune)

install(TARGETS convtune convtune_static EXPORT convtune-targets)
install(TARGETS convtune_cli)
if(TARGET convtune-bench)
  # Its peers may lie outside the system's folders.
  set_target_properties(convtune-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS convtune-bench)
endif()
install(FILES include/convtune.h TYPE INCLUDE)

install(EXPORT convtune-targets NAMESPACE convtune:: FILE convtune-config.cmake
        DESTINATION ${package_dir})
write_basic_package_version_file(convtune-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/convtune-config-version.cmake DESTINATION ${package_dir})

# Relative to the file itself, so that it survives `cmake --install --prefix` and being moved.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/convtune.pc.in convtune.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/convtune.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
