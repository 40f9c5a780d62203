allocprof_library(runtimes allocprof_base allocprof_binary allocprof_bpf allocprof_process allocprof_stacks
  spdlog::spdlog)
file(GLOB runtimes CONFIGURE_DEPENDS */*.cpp)
target_sources(allocprof_runtimes PRIVATE ${runtimes})
