// Writes a profile as one HTML file with a table, a flame graph, a timeline and the process tree. It needs no
// server and no network, so it can be attached to a ticket. assets.S joins the HTML, CSS and scripts of this
// folder into its template; main.js is where they start.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

struct HtmlOptions {
  std::string_view metric;      // The pprof sample type to open on; empty for live bytes, if there are any.
  const Scope* base = nullptr;  // The page shows the change since this.
  const wire::ExportRequest* request = nullptr;  // It has the moment, and the names of the compared sides.
  bool is_served = false;                        // The page keeps fetching page.json from beside itself.
};

Result<std::string> encode_html(const Scope& scope, const HtmlOptions& options);
// Returns only the JSON inside the file, which a served copy fetches again to refresh itself.
Result<std::string> encode_html_data(const Scope& scope, const HtmlOptions& options);

}  // namespace allocprof::profile
