pkg_check_modules(toml REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET GLOBAL libsystemd)
allocprof_library(app allocprof_recorder allocprof_flags spdlog::spdlog PkgConfig::toml PkgConfig::systemd)
target_compile_definitions(allocprof_app PRIVATE ALLOCPROF_VERSION="${PROJECT_VERSION}")
if(NOT ALLOCPROF_SANITIZE)
  # Optimising CLI11 takes longer than all the parsing it will ever do.
  set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)
endif()
