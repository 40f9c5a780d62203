// Offers the interactive page as an export. html/ builds it, since the daemon also serves it live.
#include "profile/formats/exports.h"
#include "profile/formats/html/html.h"

namespace allocprof::profile {
namespace {

Result<std::string> export_html(const ExportJob& job) {
  return encode_html(job.scope, {.metric = job.is_measure_chosen ? job.measure.sample_type : "",
                                 .base = job.base,
                                 .request = job.request});
}

}  // namespace

ExportFormat html_format() {
  return {.number = wire::ExportRequest::HTML,
          .name = "html",
          .suffixes = {".html", ".htm"},
          .media_type = "text/html; charset=utf-8",
          .shows_peak = true,
          .encode = export_html};
}

}  // namespace allocprof::profile
