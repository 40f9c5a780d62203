find_package(CLI11 REQUIRED)

allocprof_library(flags allocprof_proto CLI11::CLI11 absl::strings)
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  target_compile_options(allocprof_flags PRIVATE -O0)
endif()
