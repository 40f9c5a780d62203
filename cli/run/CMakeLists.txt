allocprof_library(run allocprof_cli)
