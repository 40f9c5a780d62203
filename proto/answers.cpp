#include "proto/answers.h"

#include "proto/exports.h"
#include "proto/lineage.h"
#include "proto/page_profiles.h"

namespace allocprof::proto {

bool asks_about_profile(const wire::Request& request) {
  return request.has_view() || request.has_lineage() || request.has_file();
}

Result<wire::Reply> answer_from(const Profile& profile, const wire::Request& request, Viewer& viewer) {
  const wire::Selection& selection = request.view().queries_size() > 0 ? request.view().queries(0).selection()
                                     : request.has_file()              ? request.file().selection()
                                                                       : request.lineage();
  if (!is_of_kind(profile, selection)) {
    return other_profile(profile, selection).and_then([&](const Profile& other) {
      return answer_from(other, request, viewer);
    });
  }
  if (request.has_view()) return to_reply(viewer.view(profile, request.view()), &wire::Reply::mutable_view);
  if (request.has_lineage())
    return to_reply(lineage(profile, request.lineage()), &wire::Reply::mutable_lineage);
  if (request.has_file())
    return to_reply(export_profile(profile, request.file()), &wire::Reply::mutable_file);
  return fail("only a daemon can answer that, not a file");
}

}  // namespace allocprof::proto
