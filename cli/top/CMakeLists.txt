pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET GLOBAL ncursesw)
allocprof_library(top allocprof_cli_inspect PkgConfig::ncursesw)
