// Counts and pause times of garbage collectors.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace allocprof::profile {

// Adds to the entry of the same allocator.
void add_collections(google::protobuf::RepeatedPtrField<wire::Collections>& totals,
                     const wire::Collections& more);

std::string collections_text(const wire::Collections& collections);

}  // namespace allocprof::profile
