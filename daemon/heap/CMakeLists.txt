allocprof_library(heap absl::flat_hash_map absl::btree)
