// gzip, in memory.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace allocprof::proto {

bool is_gzip(std::string_view bytes);
Result<std::string> gzip(std::string_view bytes);
// Gives up past `max_bytes`, and early on data that expands as no profile does.
Result<std::string> gunzip(std::string_view bytes, size_t max_bytes);

}  // namespace allocprof::proto
