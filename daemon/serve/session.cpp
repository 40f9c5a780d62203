#include "daemon/serve/session.h"

#include "daemon/serve/history.h"
#include "proto/answers.h"
#include "proto/moment.h"

namespace allocprof::serve {
namespace {

Detail detail_for(const wire::Request& request) {
  if (request.at().kind() == wire::Moment::PEAK) return {.peaks = true, .lifetimes = false};
  if (request.has_file() && request.file().format() == wire::ExportRequest::PPROF) return {};
  const auto asks = [](const wire::Query& query) { return query.question() != wire::Query::TOTALS; };
  return {.peaks = false, .lifetimes = std::ranges::any_of(request.view().queries(), asks)};
}

}  // namespace

Result<wire::Reply> Session::answer_from_history(const wire::Request& request) {
  History* history = backend_.history();
  const auto past = history != nullptr ? history->at(request.at()) : fail("this daemon keeps no history");
  if (!past) return fail(past.error());
  past_ = *past;
  if (request.at().kind() == wire::Moment::OOM) return proto::answer_from(*past_, request, viewer_);
  return proto::answer_with_note(
      *past_, request, "this is the snapshot of " + proto::format_clock_time(past_->time_unix_nanos));
}

Result<wire::Reply> Session::answer(const wire::Request& request) {
  using proto::to_reply;
  if (request.has_status()) return to_reply(backend_.status(), &wire::Reply::mutable_status);
  if (request.has_attach()) return to_reply(backend_.attach(request.attach()), &wire::Reply::mutable_attach);
  if (request.has_detach()) return to_reply(backend_.detach(request.detach()), &wire::Reply::mutable_detach);
  if (request.has_explain())
    return to_reply(backend_.explain(request.explain().pid()), &wire::Reply::mutable_explain);
  if (!proto::asks_about_profile(request)) {
    return fail("this allocprofd does not know that request; restart it from the same release as allocprof");
  }
  if (request.at().kind() == wire::Moment::OOM || request.at().kind() == wire::Moment::TIME)
    return answer_from_history(request);
  const auto profile = backend_.detailed_profile(detail_for(request));
  if (!profile) return fail(profile.error());
  return proto::answer_from(*profile, request, viewer_);
}

}  // namespace allocprof::serve
