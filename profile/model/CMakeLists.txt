allocprof_library(model allocprof_proto absl::flat_hash_map absl::strings)
