// `export --base`.
#pragma once

#include "cli/source.h"

namespace allocprof::cli {

// The page for `request`, coloured by the change since the same selection of the file `base`.
Result<wire::ExportReply> export_compared_page(Source& source, const wire::ExportRequest& request,
                                               const std::string& base);

}  // namespace allocprof::cli
