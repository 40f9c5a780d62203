// Writes a profile's lifetimes and peaks into its file, and reads them back. They refer to stacks, which
// pprof does not number, so in a file a stack is named by a sample that has it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "profile/model/scope.h"

namespace allocprof::profile {

// Serializes the part that is about `scope`. `sample_of_stack` gives a sample in the file for each stack.
std::string pack_heap_stats(const Scope& scope,
                            const absl::flat_hash_map<uint32_t, uint32_t>& sample_of_stack);

// Call once the samples are read. False if the bytes are damaged.
bool unpack_heap_stats(std::string_view bytes, Profile& profile);

}  // namespace allocprof::profile
