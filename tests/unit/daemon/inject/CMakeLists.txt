allocprof_unit_test(inject allocprof_inject system_support)
# placement_test.cpp makes the helper process die after each of its ptrace calls in turn.
target_link_options(inject_test PRIVATE -Wl,--wrap=ptrace)

# Its own copy of the one program that it needs, so that the sanitized build compiles no others.
set(source ${PROJECT_SOURCE_DIR}/tests/programs/gate_target.c)
add_custom_command(OUTPUT bin/gate_target
  COMMAND ${PROJECT_SOURCE_DIR}/tests/programs/compile program ${source} ${CMAKE_CURRENT_BINARY_DIR}/bin
  DEPENDS ${source} VERBATIM)
add_custom_target(inject_test_programs DEPENDS bin/gate_target)
add_dependencies(inject_test inject_test_programs)
