allocprof_library(process allocprof_base allocprof_binary absl::flat_hash_map absl::strings fmt::fmt)
target_sources(allocprof_process PRIVATE finish_transfer.S)
