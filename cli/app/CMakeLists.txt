allocprof_library(command_line allocprof_flags allocprof_top allocprof_run allocprof_symbolize)
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  target_compile_options(allocprof_command_line PRIVATE -O0)
endif()
allocprof_program(allocprof allocprof_command_line)
