# The emulated driver. Sanitizers cannot follow its fibers.
add_library(emulated_driver SHARED emulator/driver.cpp emulator/machine.cpp)
target_compile_features(emulated_driver PRIVATE cxx_std_20)
target_include_directories(emulated_driver PRIVATE ..)
target_compile_options(emulated_driver PRIVATE -O2 -fno-sanitize=all)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/emulator)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(tensor_gpu_tests ${test_sources})
add_dependencies(tensor_gpu_tests emulated_driver)
use_test_support(tensor_gpu_tests)
target_compile_definitions(tensor_gpu_tests PRIVATE
  EMULATED_DRIVER="$<TARGET_FILE:emulated_driver>" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests/cpp")
set_target_properties(tensor_gpu_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
add_test(NAME tensor_gpu COMMAND tensor_gpu_tests)
# It takes the longest, so it starts first.
set_tests_properties(tensor_gpu PROPERTIES COST 100)
