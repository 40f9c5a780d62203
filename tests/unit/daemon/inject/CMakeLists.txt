allocprof_unit_test(inject allocprof_inject system_support)
# placement_test.cpp makes the helper process die after each of its ptrace calls in turn.
target_link_options(inject_test PRIVATE -Wl,--wrap=ptrace)

# Its own copies of the programs that it needs, so that the sanitized build compiles no others.
foreach(name gate_target gate_waits gate_confined)
  set(source ${PROJECT_SOURCE_DIR}/tests/programs/${name}.c)
  add_custom_command(OUTPUT bin/${name}
    COMMAND ${PROJECT_SOURCE_DIR}/tests/programs/compile program ${source} ${CMAKE_CURRENT_BINARY_DIR}/bin
    DEPENDS ${source} VERBATIM)
  list(APPEND inject_programs bin/${name})
endforeach()
add_custom_target(inject_test_programs DEPENDS ${inject_programs})
add_dependencies(inject_test inject_test_programs)
