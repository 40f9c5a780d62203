#include "cli/compared_html.h"

#include "profile/formats/exports.h"
#include "profile/formats/profile_file.h"
#include "profile/model/scope.h"

namespace allocprof::cli {
namespace {

// A source may be a daemon, so its profile is fetched as a file, already cut down to the selection.
Result<profile::Profile> selected_profile(Source& source, wire::ExportRequest request) {
  request.set_format(wire::ExportRequest::PPROF);
  return source.export_file(request).and_then(
      [](const wire::ExportReply& file) { return profile::decode_pprof(file.contents()); });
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
  whole.clear_selection();
  whole.mutable_selection()->set_with_ended(true);
  whole.mutable_selection()->set_profile(request.selection().profile());
  whole.mutable_selection()->set_real_sizes(request.selection().real_sizes());
  return profile::Scope::create(*before, whole.selection()).and_then([&](const profile::Scope& scope) {
    return profile::export_profile(*after, whole, &scope);
  });
}

}  // namespace allocprof::cli
