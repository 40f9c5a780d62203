allocprof_library(stacks allocprof_process allocprof_binary absl::flat_hash_map absl::flat_hash_set fmt::fmt
  Threads::Threads ${CMAKE_DL_LIBS})
