pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)
allocprof_library(serve allocprof_profile)
target_link_libraries(allocprof_serve PRIVATE PkgConfig::httplib)
