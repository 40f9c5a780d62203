// Compresses and unpacks gzip in memory, for pprof files. zlib does the work. Protobuf's own gzip streams are
// not used: they are absent from the lite runtime that the programs link, and put no bound on what a hostile
// file unpacks to.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"

namespace allocprof::profile {

bool is_gzip(std::string_view bytes);
// Compresses the pieces as one stream, so that they need not be copied together first.
Result<std::string> gzip(std::span<const std::string> pieces);
// Gives up past `max_bytes`, and early on data that expands as no profile does.
Result<std::string> gunzip(std::string_view bytes, size_t max_bytes);

}  // namespace allocprof::profile
