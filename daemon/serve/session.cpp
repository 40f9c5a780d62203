#include "daemon/serve/session.h"

#include <fmt/core.h>

#include "daemon/serve/history.h"
#include "daemon/serve/own_part.h"
#include "profile/answers.h"
#include "profile/formats/exports.h"
#include "profile/views/moment.h"

namespace allocprof::serve {
namespace {

ProfileNeeds needs_of(const wire::Request& request) {
  ProfileNeeds needs{.peaks = false, .lifetimes = false, .pages = false, .images = {}};
  const auto add = [&needs](const wire::Selection& selection) {
    needs.images.add(selection);
    needs.pages |= selection.profile() != wire::Selection::HEAP;
  };
  if (request.has_lineage()) add(request.lineage());
  if (request.has_file()) {
    add(request.file().selection());
    const profile::ExportFormat* format = profile::find_format(request.file().format());
    if (format != nullptr && format->holds_everything) needs.peaks = needs.lifetimes = needs.pages = true;
    if (format != nullptr && format->shows_peak) needs.peaks = true;
  }
  for (const wire::Query& query : request.view().queries()) {
    add(query.selection());
    needs.lifetimes |= query.question() != wire::Query::TOTALS;
  }
  // A baseline outlasts the selection that it was marked under, and follows ended images into their parents.
  needs.images.all |= request.view().baseline() != 0;
  if (request.at().kind() == wire::Moment::PEAK) {
    needs.images.add(request.at().subject());
    needs.peaks = true;
    needs.lifetimes = false;
  }
  return needs;
}

std::string only_own_note() {
  return fmt::format("you see only your own processes; root and group {} see all", kViewersGroup);
}

}  // namespace

Result<wire::Status> Session::status() {
  auto status = backend_.status();
  if (!status || caller_.sees_all) return status;
  wire::Status part = own_part(*status, caller_.uid);
  part.mutable_health()->add_warnings(only_own_note());
  return part;
}

// These ask about a process by pid, and the pid may pass to someone else meanwhile. That would give it
// another image, so the answer is sent only if the caller's image has the pid both before and after.
template <class Ask>
auto Session::about_own_process(uint32_t pid, const Ask& ask) -> decltype(ask()) {
  const auto own_image = [&]() -> uint32_t {
    const wire::Status own = own_part(backend_.status().value_or(wire::Status()), caller_.uid);
    const auto found = std::ranges::find(own.processes(), pid, &wire::Image::pid);
    return found == own.processes().end() ? 0 : found->id();
  };
  if (const uint32_t image = own_image(); image != 0) {
    auto answer = ask();
    if (own_image() == image) return answer;
  }
  return fail(fmt::format("process {} is not one of yours that allocprofd profiles; use sudo", pid), ESRCH);
}

Result<wire::Explanation> Session::explain(uint32_t pid) {
  const auto ask = [&] { return backend_.explain(pid); };
  return caller_.sees_all ? ask() : about_own_process(pid, ask);
}

// Addresses would undo the randomising of a heap's place, so even a viewer gets only those of their own.
Result<wire::LiveBlocks> Session::live_blocks(const wire::LiveBlocksRequest& request) {
  const auto ask = [&] { return backend_.live_blocks(request); };
  return caller_.controls ? ask() : about_own_process(request.pid(), ask);
}

Result<wire::Reply> Session::answer_from_present(const wire::Request& request) {
  const auto turn = request.has_file() ? backend_.wait_for_export_turn() : std::unique_lock<std::mutex>();
  auto profile = backend_.profile(needs_of(request));
  if (!profile) return fail(profile.error());
  if (!caller_.sees_all)
    profile = own_part(std::make_shared<const profile::Profile>(std::move(*profile)), caller_.uid);
  return profile::answer_from(*profile, request, viewer_);
}

Result<wire::Reply> Session::answer_from_history(const wire::Request& request) {
  History* history = backend_.history();
  const auto past =
      history != nullptr ? history->at(request.at(), caller_) : fail("this daemon keeps no history");
  if (!past) return fail(past.error());
  past_ = *past;
  const auto turn = request.has_file() ? backend_.wait_for_export_turn() : std::unique_lock<std::mutex>();
  const auto shown =
      caller_.sees_all ? past_ : std::make_shared<const profile::Profile>(own_part(past_, caller_.uid));
  if (request.at().kind() == wire::Moment::OOM) return profile::answer_from(*shown, request, viewer_);
  return profile::answer_with_note(
      *shown, request, "this is the snapshot of " + profile::format_clock_time(shown->time_unix_nanos));
}

Result<wire::Reply> Session::answer(const wire::Request& request) {
  using profile::to_reply;
  if ((request.has_attach() || request.has_detach()) && !caller_.controls)
    return fail("only root may attach and detach; use sudo", EACCES);
  if (request.status().ping()) return to_reply<wire::Status>(wire::Status(), &wire::Reply::mutable_status);
  if (request.has_status()) return to_reply(status(), &wire::Reply::mutable_status);
  if (request.has_attach()) return to_reply(backend_.attach(request.attach()), &wire::Reply::mutable_attach);
  if (request.has_detach()) return to_reply(backend_.detach(request.detach()), &wire::Reply::mutable_detach);
  if (request.has_explain()) return to_reply(explain(request.explain().pid()), &wire::Reply::mutable_explain);
  if (request.has_live_blocks())
    return to_reply(live_blocks(request.live_blocks()), &wire::Reply::mutable_live_blocks);
  if (!profile::asks_about_profile(request)) {
    return fail("this allocprofd does not know that request; restart it from the same release as allocprof");
  }
  const bool is_past = request.at().kind() == wire::Moment::OOM || request.at().kind() == wire::Moment::TIME;
  auto reply = is_past ? answer_from_history(request) : answer_from_present(request);
  if (caller_.sees_all) return reply;
  if (reply) {
    profile::add_note(*reply, only_own_note());
  } else if (reply.error().code == ESRCH) {
    return fail(fmt::format("{} ({})", reply.error().message, only_own_note()), ESRCH);
  }
  return reply;
}

}  // namespace allocprof::serve
