# A test, run with `cmake -P`: installs the build, then builds examples/cpp against that copy and runs it.
set(scratch "${BUILD_DIR}/install_test")
file(REMOVE_RECURSE "${scratch}")

macro(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

run("${CMAKE_COMMAND}" --install "${BUILD_DIR}" --prefix "${scratch}/staged")
# An installed package must not depend on where it was put.
file(RENAME "${scratch}/staged" "${scratch}/prefix")
run("${CMAKE_COMMAND}" -S "${SOURCE_DIR}/examples/cpp" -B "${scratch}/build" -G "${GENERATOR}"
  "-DCMAKE_PREFIX_PATH=${scratch}/prefix" "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}")
run("${CMAKE_COMMAND}" --build "${scratch}/build")

file(WRITE "${scratch}/model/config.json" [[{
  "model_type": "llama", "dtype": "bfloat16", "vocab_size": 256, "max_position_embeddings": 64,
  "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2,
  "eos_token_id": []
}]])
# This is a test of the package, so it runs alike with and without a GPU.
set(ENV{CUDA_VISIBLE_DEVICES} -1)
execute_process(COMMAND "${scratch}/build/generate" --random-weights "${scratch}/model" 1 2 3
  OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
if(NOT output MATCHES "^([0-9]+ )+\n32 tokens from 1 launch\n$")
  message(FATAL_ERROR "the example printed: ${output}")
endif()
