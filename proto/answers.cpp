#include "proto/answers.h"

#include "proto/exports.h"
#include "proto/lineage.h"

namespace allocprof::proto {

bool asks_about_profile(const wire::Request& request) {
  return request.has_view() || request.has_lineage() || request.has_file();
}

Result<wire::Reply> answer_from(const Profile& profile, const wire::Request& request, Viewer& viewer) {
  if (request.has_view()) return to_reply(viewer.view(profile, request.view()), &wire::Reply::mutable_view);
  if (request.has_lineage())
    return to_reply(lineage(profile, request.lineage()), &wire::Reply::mutable_lineage);
  if (request.has_file())
    return to_reply(export_profile(profile, request.file()), &wire::Reply::mutable_file);
  return fail("only a daemon can answer that, not a file");
}

}  // namespace allocprof::proto
