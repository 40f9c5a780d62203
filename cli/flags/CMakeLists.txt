find_package(CLI11 REQUIRED)

allocprof_library(flags allocprof_proto CLI11::CLI11)
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
