// gzip, in memory.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"

namespace allocprof::profile {

bool is_gzip(std::string_view bytes);
// Of the pieces end to end, which need not be copied together first.
Result<std::string> gzip(std::span<const std::string> pieces);
// Gives up past `max_bytes`, and early on data that expands as no profile does.
Result<std::string> gunzip(std::string_view bytes, size_t max_bytes);

}  // namespace allocprof::profile
