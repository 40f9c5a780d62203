add_custom_command(OUTPUT sample.byte sample.opt
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/ocaml/sample.ml .
  COMMAND ocamlc -g sample.ml -o sample.byte
  COMMAND ocamlopt -g sample.ml -o sample.opt
  DEPENDS ocaml/sample.ml)
add_library(ocaml_samples INTERFACE sample.byte sample.opt)
target_compile_definitions(ocaml_samples INTERFACE OCAML_SAMPLE="${CMAKE_CURRENT_BINARY_DIR}/sample")

add_library(cpython_offsets STATIC python/cpython_offsets.c)
target_include_directories(cpython_offsets PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(cpython_offsets SYSTEM PRIVATE /usr/include/python3.11)

allocprof_unit_test(runtimes allocprof_runtimes allocprof_formats ocaml_samples cpython_offsets)
