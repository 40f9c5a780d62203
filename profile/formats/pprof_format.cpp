// Offers pprof, allocprof's own file format, as an export. It is the default, and the only one that can be
// read back; profile_file.h has the writer and the reader.
#include "profile/formats/exports.h"
#include "profile/formats/profile_file.h"

namespace allocprof::profile {
namespace {

Result<std::string> export_pprof(const ExportJob& job) {
  return encode_pprof(job.scope, job.is_measure_chosen ? job.measure.sample_type : "");
}

}  // namespace

ExportFormat pprof_format() {
  return {.number = wire::ExportRequest::PPROF,
          .name = "pprof",
          .suffixes = {".pb.gz"},
          .media_type = "application/octet-stream",
          .holds_everything = true,
          .encode = export_pprof};
}

}  // namespace allocprof::profile
