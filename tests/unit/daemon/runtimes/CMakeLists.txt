add_custom_command(OUTPUT sample.byte sample.opt
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/ocaml/sample.ml .
  COMMAND ocamlc -g sample.ml -o sample.byte
  COMMAND ocamlopt -g sample.ml -o sample.opt
  DEPENDS ocaml/sample.ml)
add_library(ocaml_samples INTERFACE sample.byte sample.opt)
target_compile_definitions(ocaml_samples INTERFACE OCAML_SAMPLE="${CMAKE_CURRENT_BINARY_DIR}/sample")

allocprof_unit_test(runtimes allocprof_runtimes ocaml_samples)
