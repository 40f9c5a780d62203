foreach(folder binary process stacks heap runtimes capture inject ingest observe select snapshot inspect serve app)
  add_subdirectory(${folder})
endforeach()

allocprof_library(recorder allocprof_ingest allocprof_observe allocprof_select allocprof_snapshot allocprof_inspect
  allocprof_serve)
target_compile_definitions(allocprof_recorder PRIVATE ALLOCPROF_VERSION="${PROJECT_VERSION}")
allocprof_program(allocprofd allocprof_app)
