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

# What several test programs share.
file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support INTERFACE onekernel ${ONEKERNEL_DEPENDENCIES} GTest::gmock GTest::gtest_main)
set(test_libraries test_support)
if(support_sources)
  add_library(test_support_code STATIC ${support_sources})
  target_link_libraries(test_support_code PUBLIC test_support)
  set(test_libraries test_support_code)
endif()

# The folders mirror src/, and each is one program.
foreach(folder base ir plan compiler runtime cpu cuda models engine tensor)
  file(GLOB test_sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(test_sources)
    add_executable(${folder}_tests ${test_sources})
    target_link_libraries(${folder}_tests PRIVATE ${test_libraries})
    add_test(NAME ${folder} COMMAND ${folder}_tests)
  endif()
endforeach()

add_subdirectory(tensor_gpu)
