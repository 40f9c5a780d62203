// Writes a page that shows the change since a baseline, for `export --base` and `diff -o`.
// The two profiles may lie in different places, so it is built in the client.
#pragma once

#include "cli/source.h"

namespace allocprof::cli {

// Returns the HTML for `request`, coloured by the change since the same selection of `base`.
Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               Source& base);
// This one reads the base from a file.
Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               const std::string& base);

}  // namespace allocprof::cli
