foreach(folder model views formats)
  add_subdirectory(${folder})
endforeach()

allocprof_library(profile allocprof_formats)
