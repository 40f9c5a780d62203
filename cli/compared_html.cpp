#include "cli/compared_html.h"

#include "profile/formats/exports.h"
#include "profile/formats/profile_file.h"
#include "profile/model/scope.h"
#include "profile/views/diff.h"
#include "profile/views/viewer.h"

namespace allocprof::cli {
namespace {

// A source may be a daemon, so its profile is fetched as a file, already cut down to the selection.
Result<profile::Profile> selected_profile(Source& source, wire::ExportRequest request) {
  request.set_format(wire::ExportRequest::PPROF);
  return source.export_file(request).and_then(
      [](const wire::ExportReply& file) { return profile::decode_pprof(file.contents()); });
}

Result<wire::View> functions_of(const profile::Profile& profile, const wire::Selection& selection) {
  wire::ViewRequest request;
  wire::Query& query = *request.add_queries();
  *query.mutable_selection() = selection;
  query.set_by(wire::BY_FUNCTION);
  query.set_share_frames(true);
  return profile::Viewer().view(profile, request).map([](wire::ViewReply&& reply) {
    return std::move(*reply.mutable_views(0));
  });
}

}  // namespace

Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               const std::string& base) {
  auto profile = profile::read_profile(base);
  if (!profile) return fail("--base: " + profile.error().message, profile.error().code);
  return export_compared_html(source, request, *Source::of_profile(std::move(*profile)));
}

Result<wire::ExportReply> export_compared_html(Source& source, const wire::ExportRequest& request,
                                               Source& base) {
  const auto before = selected_profile(base, request);
  if (!before) return fail("the baseline: " + before.error().message, before.error().code);
  const auto after = selected_profile(source, request);
  if (!after) return fail(after.error());

  wire::ExportRequest whole = request;
  wire::Selection& everything = *whole.mutable_selection();
  everything.clear_pids();
  everything.clear_trees();
  everything.clear_images();
  everything.set_with_ended(true);
  const auto old_rows = functions_of(*before, everything), new_rows = functions_of(*after, everything);
  if (!old_rows || !new_rows) return fail(old_rows ? new_rows.error() : old_rows.error());
  // As in the table of `diff`, a wrapper that one side shows is stepped over on both.
  wire::Selection of_base = everything;
  for (const std::string& name : profile::wrappers_to_agree(*old_rows, *new_rows)) of_base.add_wrappers(name);
  for (const std::string& name : profile::wrappers_to_agree(*new_rows, *old_rows))
    everything.add_wrappers(name);
  return profile::Scope::create(*before, of_base).and_then([&](const profile::Scope& scope) {
    return profile::export_profile(*after, whole, &scope);
  });
}

}  // namespace allocprof::cli
