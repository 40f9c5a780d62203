// `export --base` and `diff -o`.
#pragma once

#include "cli/source.h"

namespace allocprof::cli {

// The page for `request`, coloured by the change since the same selection of `base`.
Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               Source& base);
// The same with a file for a base.
Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               const std::string& base);

}  // namespace allocprof::cli
