find_package(nlohmann_json REQUIRED)
pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)

add_subdirectory(flags)
allocprof_library(cli allocprof_flags allocprof_formats nlohmann_json::nlohmann_json PkgConfig::ncursesw)
file(GLOB commands CONFIGURE_DEPENDS top/*.cpp run/*.cpp)
target_sources(allocprof_cli PRIVATE ${commands})
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
allocprof_program(allocprof allocprof_cli)
