// Adds up and describes how often a garbage collector ran and how long it paused. Views say so because
// garbage counts as live until a collection frees it.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace allocprof::profile {

// Adds `more` to the entry of `totals` that has the same allocator, or to a new one.
void add_collections(google::protobuf::RepeatedPtrField<wire::Collections>& totals,
                     const wire::Collections& more);

std::string collections_text(const wire::Collections& collections);

}  // namespace allocprof::profile
