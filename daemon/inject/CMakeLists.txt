allocprof_library(inject allocprof_base allocprof_binary allocprof_gate_image absl::flat_hash_map fmt::fmt)
target_sources(allocprof_inject PRIVATE borrowed_code.S)
