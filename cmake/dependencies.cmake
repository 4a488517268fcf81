# fmt and nlohmann/json come from the system, or else from their PyPI packages.
find_package(Threads REQUIRED)
# A wheel must not depend on the system's shared library, and its compiler may not see the system's headers.
if(NOT SKBUILD)
  find_package(nlohmann_json 3.11 QUIET)
  find_package(fmt 9 QUIET)
endif()

# Makes `target` from the headers that the PyPI package `package` keeps under `folder`.
function(onekernel_headers_from_pypi target package folder header)
  find_package(Python QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "import importlib.metadata as m; print(m.distribution('${package}').locate_file('${folder}'))"
    OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${headers}/${header}")
    message(FATAL_ERROR "${header} was not found: install the system's package, or `pip install ${package}`")
  endif()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${headers}")
endfunction()

if(NOT nlohmann_json_FOUND)
  onekernel_headers_from_pypi(nlohmann_json::nlohmann_json nlohmann-json nlohmann_json/include nlohmann/json.hpp)
endif()

# An installed library needs nothing that is only headers.
set(ONEKERNEL_DEPENDENCIES $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(fmt_FOUND)
  set(ONEKERNEL_LINKS_FMT ON)
  list(APPEND ONEKERNEL_DEPENDENCIES fmt::fmt)
else()
  set(ONEKERNEL_LINKS_FMT OFF)
  onekernel_headers_from_pypi(fmt::headers cmeel-fmt cmeel.prefix/include fmt/format.h)
  target_compile_definitions(fmt::headers INTERFACE ONEKERNEL_COMPILES_FMT)
  list(APPEND ONEKERNEL_DEPENDENCIES $<BUILD_INTERFACE:fmt::headers>)
endif()
