# GCC collects its garbage less often, for about 1 GB more memory at most.
if(ONEKERNEL_GROUP_SOURCES AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(--param=ggc-min-heapsize=1000000)
endif()

# With ONEKERNEL_GROUP_SOURCES, compiles the files of each folder of `target` together. They instantiate mostly
# the same templates, so a fresh build is much quicker, and the build after an edit is slower.
function(onekernel_group_sources target)
  if(NOT ONEKERNEL_GROUP_SOURCES)
    return()
  endif()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    CXX_COMPILER_LAUNCHER "${Python_EXECUTABLE};${PROJECT_SOURCE_DIR}/cmake/compile_group.py")
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    # Deeper folders are too small to be groups of their own.
    if(path MATCHES "^(src/(tensor/)?|tests/cpp/|python/)([a-z_]+)/")
      string(MAKE_C_IDENTIFIER "${CMAKE_MATCH_2}${CMAKE_MATCH_3}" group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
