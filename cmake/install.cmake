# `cmake --install`, after which find_package(onekernel) gives onekernel::onekernel.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/onekernel)
configure_file(cmake/onekernel-config.cmake.in onekernel-config.cmake @ONLY)
write_basic_package_version_file(onekernel-config-version.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS onekernel EXPORT onekernel-targets)
install(DIRECTORY include/onekernel DESTINATION include)
install(EXPORT onekernel-targets NAMESPACE onekernel:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/onekernel-config.cmake ${PROJECT_BINARY_DIR}/onekernel-config-version.cmake
  DESTINATION ${package_dir})
