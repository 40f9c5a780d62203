find_package(nlohmann_json REQUIRED)
pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)

allocprof_library(cli allocprof_proto nlohmann_json::nlohmann_json PkgConfig::ncursesw)
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
allocprof_program(allocprof allocprof_cli)
