# Embeds the headers that device code includes, so that NVRTC needs no files at run time.
if(CMAKE_SCRIPT_MODE_FILE)
  set(entries "")
  foreach(header IN LISTS headers)
    file(READ "${root}/${header}" text)
    string(APPEND entries "      {\"${header}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE "${output}"
    "#include \"cuda/nvrtc.h\"\n\nstd::vector<onekernel::cuda::Header> onekernel::cuda::device_headers() {\n"
    "  return {\n${entries}  };\n}\n")
  return()
endif()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/*.cuh)
list(APPEND headers device/arguments.h device/wide/arguments.h formats/span.h ops/layout.h
  runtime/batch.h runtime/forest.h runtime/mailbox.h runtime/multi_step.h runtime/ngram.h runtime/pacer.h
  runtime/proposal.h runtime/round.h runtime/round_results.h runtime/round_steps.h runtime/sampling.h
  runtime/step.h runtime/tree_rows.h runtime/tree_rules.h tensor/device/arguments.h tensor/ir/scalar.h)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/src/ OUTPUT_VARIABLE header_paths)
set(embedded ${PROJECT_BINARY_DIR}/generated/device_headers.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-Dheaders=${headers}" -Droot=${PROJECT_SOURCE_DIR}/src -Doutput=${embedded}
          -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${header_paths} ${CMAKE_CURRENT_LIST_FILE}
  VERBATIM)
target_sources(onekernel PRIVATE ${embedded})
