allocprof_unit_test(cli allocprof_top allocprof_serve system_support)

# With this beside it as allocprofd, `run` can be tested without root.
add_executable(stand_in_daemon run/stand_in/main.cpp)
target_compile_options(stand_in_daemon PRIVATE -O0)
target_link_libraries(stand_in_daemon PRIVATE allocprof_serve)
add_dependencies(cli_test allocprof stand_in_daemon)
