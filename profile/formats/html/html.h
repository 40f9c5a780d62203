// A profile as one HTML file that needs nothing else. Its sources are in proto/page.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

struct HtmlOptions {
  std::string_view metric;      // The pprof sample type to open on; empty for live bytes, if there are any.
  const Scope* base = nullptr;  // Frames are coloured by their change since this.
  bool is_served = false;       // The page keeps fetching page.json from beside itself.
};

Result<std::string> encode_html(const Scope& scope, const HtmlOptions& options);
// The JSON inside the page.
Result<std::string> encode_html_data(const Scope& scope, const HtmlOptions& options);

}  // namespace allocprof::profile
