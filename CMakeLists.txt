cmake_minimum_required(VERSION 3.25)
project(onekernel VERSION 0.1.0 LANGUAGES CXX)

option(ONEKERNEL_TESTS "Build the C++ tests" OFF)
option(ONEKERNEL_PYTHON "Build the Python extension module" OFF)
option(ONEKERNEL_PORTABLE "Link the C++ library into the Python extension module, for other machines" OFF)
option(ONEKERNEL_WERROR "Treat warnings as errors" OFF)
option(ONEKERNEL_GROUP_SOURCES "Compile the files of each folder together" OFF)
set(ONEKERNEL_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${ONEKERNEL_WERROR}>:-Werror>)
if(ONEKERNEL_SANITIZE)
  set(sanitize_flag -fsanitize=${ONEKERNEL_SANITIZE})
  add_compile_options(${sanitize_flag} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(${sanitize_flag})
endif()

include(cmake/dependencies.cmake)
include(cmake/group_sources.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
# Only the Python module can reach these.
if(NOT ONEKERNEL_PYTHON)
  list(FILTER sources EXCLUDE REGEX "/src/lift/[^/]+$")
endif()
add_library(onekernel STATIC ${sources} cmake/fmt.cpp)
onekernel_group_sources(onekernel)
add_library(onekernel::onekernel ALIAS onekernel)
target_compile_features(onekernel PUBLIC cxx_std_20)
target_include_directories(onekernel
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(onekernel PRIVATE ${ONEKERNEL_DEPENDENCIES} Threads::Threads ${CMAKE_DL_LIBS})

# Nearly every file parses these. scripts/lint does without, and so finds a missing include.
set(ONEKERNEL_COMMON_HEADERS <algorithm> <chrono> <filesystem> <functional> <map> <memory> <optional> <set> <span>
  <stop_token> <string> <variant> <vector> <fmt/format.h>)
target_precompile_headers(onekernel PRIVATE ${ONEKERNEL_COMMON_HEADERS})
set_source_files_properties(cmake/fmt.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

include(cmake/embed_headers.cmake)

if(ONEKERNEL_PYTHON)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(ONEKERNEL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_test(NAME install COMMAND ${CMAKE_COMMAND}
    -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DBUILD_DIR=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${sanitize_flag}
    -P ${PROJECT_SOURCE_DIR}/cmake/test_install.cmake)
endif()
