add_executable(symbol_worker worker/main.cpp)
target_link_libraries(symbol_worker PRIVATE allocprof_stacks)

allocprof_unit_test(stacks allocprof_stacks elf_fixtures)
target_compile_definitions(stacks_test PRIVATE SYMBOL_WORKER="$<TARGET_FILE:symbol_worker>")
add_dependencies(stacks_test symbol_worker)
