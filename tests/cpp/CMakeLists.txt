find_package(GTest QUIET)
if(NOT TARGET GTest::gmock)
  message(STATUS "GoogleTest is not installed (Debian has libgmock-dev), so it is downloaded")
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  # Release 1.17.0.
  FetchContent_Declare(googletest
    URL https://github.com/google/googletest/archive/52eb8108c5bdec04579160ae17225d66034bd723.tar.gz)
  FetchContent_MakeAvailable(googletest)
endif()

# A precompiled header serves only files with the same flags, and this one differs between libraries and programs.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

# Tests spend their time in the library, so optimizing them further costs more than it saves.
add_compile_options($<$<CONFIG:Release>:-O1>)

# What several test programs share.
file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
onekernel_group_sources(test_support)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC onekernel ${ONEKERNEL_DEPENDENCIES} GTest::gmock GTest::gtest_main)
target_precompile_headers(test_support PRIVATE ${ONEKERNEL_COMMON_HEADERS} <random> <gtest/gtest.h>)

function(use_test_support program)
  target_link_libraries(${program} PRIVATE test_support)
  onekernel_group_sources(${program})
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${program} REUSE_FROM test_support)
  endif()
endfunction()

# Sanitizers do not see into emulated kernels or NVRTC, and the token loop's tests reach all of the host's side. Tests
# of distributions run the same code many times.
set(backend_sanitized_filter
  --gtest_filter=TokenLoop.*:Watchdog.*:*/Cpu-Sampler.Draws*:*.MultiStepSampling*:WithTrees.AnyMix*)
set(tensor_gpu_sanitized_filter --gtest_filter=-TensorKernel.Multiplies*:TensorSource.Of*)
set(cuda_sanitized_filter --gtest_filter=-Source.OfRandomGraphsCompiles)
if(ONEKERNEL_SANITIZE)
  set(backend_filter ${backend_sanitized_filter})
endif()

# The folders mirror src/, and each is one program.
set(folders base ir formats plan compiler runtime cpu cuda models engine tensor tensor_gpu backend)
foreach(folder IN LISTS folders)
  file(GLOB test_sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_tests ${test_sources})
  use_test_support(${folder}_tests)
  add_test(NAME ${folder} COMMAND ${folder}_tests ${${folder}_filter})
endforeach()

add_subdirectory(emulator)

# These run kernels: on the emulator, or on a real GPU if ONEKERNEL_REQUIRE_GPU is set.
foreach(folder tensor_gpu backend)
  target_link_libraries(${folder}_tests PRIVATE test_kernels)
  # They take the longest, so they start first.
  set_tests_properties(${folder} PROPERTIES COST 100)
endforeach()

# The kernel without feeders, in the smallest ring.
add_test(NAME backend_sm_86 COMMAND backend_tests
  --gtest_filter=*.ADecoderMatches*/Gpu:*.MatchTheOracleInSteps*/Gpu:*.ExpertsDraft*/Gpu:*.ASequenceThatIsAskedToLeave*/Gpu:Watchdog.*)
set_tests_properties(backend_sm_86 PROPERTIES ENVIRONMENT ONEKERNEL_TARGET=sm_86 COST 50)

# The target asan_tests links the same objects with a library that has ASan and UBSan, which spares compiling the
# tests again. `ctest -C asan -L asan` runs them.
set(ONEKERNEL_ASAN_LIBRARY "" CACHE FILEPATH "libonekernel.a from a build with ONEKERNEL_SANITIZE=address,undefined")
if(ONEKERNEL_ASAN_LIBRARY)
  add_custom_target(asan_tests)
  foreach(folder IN LISTS folders)
    add_executable(${folder}_asan EXCLUDE_FROM_ALL)
    set_target_properties(${folder}_asan PROPERTIES LINKER_LANGUAGE CXX)
    # The library comes first, so that its copy of an inline function is the one that is kept.
    target_link_options(${folder}_asan PRIVATE -fsanitize=address,undefined
      LINKER:--whole-archive,${ONEKERNEL_ASAN_LIBRARY},--no-whole-archive)
    set_target_properties(${folder}_asan PROPERTIES LINK_DEPENDS ${ONEKERNEL_ASAN_LIBRARY})
    target_sources(${folder}_asan PRIVATE $<TARGET_OBJECTS:${folder}_tests>)
    target_link_libraries(${folder}_asan PRIVATE test_kernels test_support)
    add_dependencies(asan_tests ${folder}_asan)
    add_test(NAME ${folder}_asan COMMAND ${folder}_asan ${${folder}_sanitized_filter} CONFIGURATIONS asan)
    set_tests_properties(${folder}_asan PROPERTIES LABELS asan)
  endforeach()
endif()
