set(fixture_dir ${CMAKE_CURRENT_BINARY_DIR}/fixtures)
file(MAKE_DIRECTORY ${fixture_dir})
add_custom_command(OUTPUT ${fixture_dir}/built
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/build
  COMMAND ${CMAKE_COMMAND} -E touch built
  WORKING_DIRECTORY ${fixture_dir}
  DEPENDS fixtures/build fixtures/chain.cpp fixtures/features.c)
add_library(elf_fixtures INTERFACE ${fixture_dir}/built)
target_compile_definitions(elf_fixtures INTERFACE ELF_FIXTURE_DIR="${fixture_dir}")

allocprof_unit_test(binary allocprof_binary elf_fixtures system_support)
