foreach(folder memory walkers scan)
  add_subdirectory(${folder})
endforeach()
allocprof_library(inspect allocprof_inspect_walkers allocprof_heap allocprof_views)
