foreach(folder binary runtimes capture inject process stacks heap explain serve)
  add_subdirectory(${folder})
endforeach()

pkg_check_modules(toml REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET GLOBAL libsystemd)
allocprof_library(recorder allocprof_base allocprof_binary allocprof_runtimes allocprof_capture allocprof_inject
  allocprof_process allocprof_stacks allocprof_heap allocprof_explain allocprof_serve allocprof_proto spdlog::spdlog
  PkgConfig::toml PkgConfig::systemd)
allocprof_program(allocprofd allocprof_recorder)
target_compile_definitions(allocprof_recorder PRIVATE ALLOCPROF_VERSION="${PROJECT_VERSION}")
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
