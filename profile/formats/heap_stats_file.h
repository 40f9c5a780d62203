// Moves a profile's evidence into a file and out of it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "profile/model/scope.h"

namespace allocprof::profile {

std::shared_ptr<wire::HeapStats> new_heap_stats();

// The part that is about `scope`. `sample_of_stack` numbers the file's samples.
std::string pack_heap_stats(const Scope& scope,
                            const absl::flat_hash_map<uint32_t, uint32_t>& sample_of_stack);

// Call once the samples are read. False if the bytes are damaged.
bool unpack_heap_stats(std::string_view bytes, Profile& profile);

}  // namespace allocprof::profile
