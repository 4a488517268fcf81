# The emulated driver. Sanitizers cannot follow its fibers.
add_library(emulated_driver SHARED driver.cpp instructions.cpp machine.cpp wide_instructions.cpp)
target_compile_features(emulated_driver PRIVATE cxx_std_20)
target_include_directories(emulated_driver PRIVATE ..)
target_compile_options(emulated_driver PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition -ffp-contract=off)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(test_kernels STATIC kernels.cpp)
add_dependencies(test_kernels emulated_driver)
target_link_libraries(test_kernels PRIVATE test_support)
target_compile_definitions(test_kernels PRIVATE
  EMULATED_DRIVER="$<TARGET_FILE:emulated_driver>" HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests/cpp")
