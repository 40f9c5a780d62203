foreach(folder binary runtimes capture inject process stacks heap serve)
  add_subdirectory(${folder})
endforeach()

allocprof_library(recorder allocprof_base allocprof_binary allocprof_runtimes allocprof_capture allocprof_inject
  allocprof_process allocprof_stacks allocprof_heap allocprof_serve allocprof_proto spdlog::spdlog)
allocprof_program(allocprofd allocprof_recorder)
target_compile_definitions(allocprof_recorder PRIVATE ALLOCPROF_VERSION="${PROJECT_VERSION}")
