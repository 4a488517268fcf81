# The extension module. A wheel installs it; any other build puts it in python/onekernel, where
# PYTHONPATH=python finds it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${bindings})
onekernel_group_sources(_core)
target_include_directories(_core PRIVATE src)
target_compile_definitions(_core PRIVATE ONEKERNEL_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE onekernel ${ONEKERNEL_DEPENDENCIES})
# Other extensions in the process, such as PyTorch's, have their own fmt.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

if(ONEKERNEL_PORTABLE)
  # The process may have another libstdc++, so no template of this one's is exported. libgcc stays shared: a thread
  # that Python ends is unwound by that copy.
  set(exports ${PROJECT_BINARY_DIR}/exports.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__core; local: *; };\n")
  target_link_options(_core PRIVATE -static-libstdc++ LINKER:--version-script=${exports})
endif()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION onekernel)
  if(ONEKERNEL_PORTABLE)
    # Some compilers add their own folder.
    install(CODE "file(RPATH_REMOVE FILE \"\${CMAKE_INSTALL_PREFIX}/onekernel/$<TARGET_FILE_NAME:_core>\")")
  endif()
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_SOURCE_DIR}/python/onekernel>)
  # What installing would register, so that torch.compile finds the back end on that path too.
  file(READ pyproject.toml project_file)
  string(REGEX MATCH "\\[project\\.entry-points\\.([a-z_]+)\\]\n([a-z]+) = \"([^\"]+)\"" entry_point "${project_file}")
  set(metadata ${PROJECT_SOURCE_DIR}/python/onekernel_in_place.dist-info)
  # Unlike file(WRITE), this leaves a file alone that tests may be reading.
  file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT "Metadata-Version: 2.1\nName: onekernel-in-place\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT "[${CMAKE_MATCH_1}]\n${CMAKE_MATCH_2} = ${CMAKE_MATCH_3}\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
endif()
