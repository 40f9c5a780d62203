allocprof_unit_test(inspect allocprof_inspect allocprof_inspect_scan system_support)

set(source ${PROJECT_SOURCE_DIR}/tests/programs/heaps.c)
add_custom_command(OUTPUT heaps
  COMMAND ${PROJECT_SOURCE_DIR}/tests/programs/compile program ${source} ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS ${source})
target_sources(inspect_test PRIVATE heaps)
