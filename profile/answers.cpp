#include "profile/answers.h"

#include "profile/formats/exports.h"
#include "profile/model/page_profiles.h"
#include "profile/views/lineage.h"
#include "profile/views/moment.h"

namespace allocprof::profile {
namespace {

// Rewrites a request for a past moment, at which processes that have since ended still held their blocks.
// If `only_image` is not 0, it replaces the selection.
wire::Request about_the_past(wire::Request request, uint32_t only_image) {
  const auto adjust = [only_image](wire::Selection& selection) {
    selection.set_with_ended(true);
    if (only_image == 0) return;
    selection.clear_pids();
    selection.clear_trees();
    selection.clear_images();
    selection.add_images(only_image);
  };
  if (request.has_lineage()) adjust(*request.mutable_lineage());
  if (request.has_file()) adjust(*request.mutable_file()->mutable_selection());
  for (int i = 0; i < request.view().queries_size(); ++i)
    adjust(*request.mutable_view()->mutable_queries(i)->mutable_selection());
  return request;
}

Result<wire::Reply> answer_at_moment(const Profile& profile, const wire::Request& request) {
  if (request.at().kind() == wire::Moment::PEAK) {
    return at_peak(profile, request.at().subject()).and_then([&](const Profile& then) {
      return answer_with_note(then, about_the_past(request, 0),
                              "live figures are those at the peak, " +
                                  format_clock_time(then.time_unix_nanos) +
                                  "; allocated figures are for the whole capture");
    });
  }
  if (request.at().kind() != wire::Moment::OOM)
    return fail("a file is of one moment; --at TIME is for a daemon that has a --state-dir");
  return last_oom_kill(profile, request.at().subject()).and_then([&](const wire::Image* image) {
    return answer_with_note(profile, about_the_past(request, image->id()),
                            "this is what the process held when it was OOM-killed, at " +
                                format_clock_time(image->end_unix_nanos()));
  });
}

}  // namespace

void add_note(wire::Reply& reply, const std::string& note) {
  if (reply.has_lineage()) reply.mutable_lineage()->mutable_summary()->add_notes(note);
  if (reply.has_file()) reply.mutable_file()->mutable_summary()->add_notes(note);
  for (int i = 0; i < reply.view().views_size(); ++i)
    reply.mutable_view()->mutable_views(i)->mutable_summary()->add_notes(note);
}

Result<wire::Reply> answer_with_note(const Profile& profile, wire::Request request, const std::string& note) {
  if (request.has_file()) {
    request.mutable_file()->set_moment(request.at().kind());
    request.mutable_file()->add_notes(note);
  }
  request.clear_at();
  Viewer viewer;
  auto reply = answer_from(profile, request, viewer);
  if (reply) add_note(*reply, note);
  return reply;
}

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
  if (request.at().kind() != wire::Moment::NOW) return answer_at_moment(profile, request);
  if (request.has_view()) return to_reply(viewer.view(profile, request.view()), &wire::Reply::mutable_view);
  if (request.has_lineage())
    return to_reply(lineage(profile, request.lineage()), &wire::Reply::mutable_lineage);
  if (request.has_file())
    return to_reply(export_profile(profile, request.file()), &wire::Reply::mutable_file);
  return fail("only a daemon can answer that, not a file");
}

}  // namespace allocprof::profile
