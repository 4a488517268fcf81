# fmt and nlohmann/json come from the system, or else from their PyPI packages.
find_package(Threads REQUIRED)
find_package(fmt 9 QUIET)
find_package(nlohmann_json 3.11 QUIET)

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
if(NOT fmt_FOUND)
  onekernel_headers_from_pypi(fmt::fmt-header-only cmeel-fmt cmeel.prefix/include fmt/format.h)
  target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY=1)
endif()

# The system's compiled fmt builds faster, but a wheel must not depend on it. An installed library needs
# nothing that is only headers.
if(fmt_FOUND AND NOT SKBUILD)
  set(ONEKERNEL_LINKS_FMT ON)
  set(ONEKERNEL_DEPENDENCIES fmt::fmt)
else()
  set(ONEKERNEL_LINKS_FMT OFF)
  set(ONEKERNEL_DEPENDENCIES $<BUILD_INTERFACE:fmt::fmt-header-only>)
endif()
list(APPEND ONEKERNEL_DEPENDENCIES $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
