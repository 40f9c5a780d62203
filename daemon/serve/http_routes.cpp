#include "daemon/serve/http_routes.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "daemon/serve/prometheus.h"
#include "profile/formats/html/html.h"
#include "profile/formats/profile_file.h"
#include "profile/views/scrape.h"

namespace allocprof::serve {
namespace {

constexpr std::string_view kHeapPath = "/debug/pprof/heap", kAllocsPath = "/debug/pprof/allocs";
constexpr std::array<std::string_view, 6> kHttpPaths{"/",         "/page.json", kHeapPath,
                                                     kAllocsPath, "/metrics",   "/targets"};

Result<uint32_t> whole_number(const std::string& name, const std::string& text, uint32_t most) {
  uint32_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number > 0 && number <= most) return number;
  return fail(fmt::format("{}='{}' is not a whole number from 1 to {}", name, printable(text), most), EINVAL);
}

// A misspelt parameter is refused, since ignoring it would pass the whole machine off as one process.
Result<wire::Selection> selection_in(const HttpQuestion& question) {
  const bool is_pprof = question.path == kHeapPath || question.path == kAllocsPath;
  wire::Selection selection;
  for (const auto& [name, text] : question.parameters) {
    if (is_pprof && (name == "seconds" || name == "gc" || (name == "debug" && text == "0"))) continue;
    if (name != "pid" && name != "tree") {
      return fail(fmt::format("'{}={}' is not understood; use pid{}", printable(name), printable(text),
                              is_pprof ? ", tree or seconds" : " or tree"),
                  EINVAL);
    }
    const auto pid = whole_number(name, text, INT32_MAX);
    if (!pid) return fail(pid.error());
    (name == "pid" ? selection.mutable_pids() : selection.mutable_trees())->Add(*pid);
  }
  return selection;
}

Result<std::string> encode_whole(const profile::Profile& profile, std::string_view type,
                                 int64_t duration_nanos) {
  wire::Selection everything;
  everything.set_with_ended(true);
  return profile::Scope::create(profile, everything).and_then([&](const profile::Scope& scope) {
    return profile::encode_pprof(scope, type, duration_nanos);
  });
}

Result<HttpAnswer> typed(std::string_view content_type, Result<std::string> body) {
  if (!body) return fail(body.error());
  return HttpAnswer{std::string(content_type), std::move(*body)};
}

}  // namespace

Result<HttpAnswer> HttpRoutes::answer(const HttpQuestion& question) {
  const std::string& path = question.path;
  if (std::ranges::count(kHttpPaths, path) == 0)
    return fail(fmt::format("no such path; there are {}", fmt::join(kHttpPaths, " ")), ENOENT);
  if (path == "/targets") {
    if (!question.parameters.empty()) return fail("/targets takes no parameters", EINVAL);
    return typed("application/json", backend_.status().map([&](const auto& status) {
      return targets_json(status, question.host);
    }));
  }
  const auto selection = selection_in(question);
  if (!selection) return fail(selection.error());
  if (path == "/metrics") {
    const auto status = selection->ByteSizeLong() == 0 ? backend_.status() : wire::Status();
    if (!status) return fail(status.error());
    return typed("text/plain; version=0.0.4; charset=utf-8",
                 encode_now(*selection, [&](const auto& scope) { return metrics_text(scope, *status); }));
  }
  if (path == kHeapPath || path == kAllocsPath)
    return typed("application/octet-stream", pprof(question, *selection));
  const auto encode = path == "/" ? profile::encode_html : profile::encode_html_data;
  return typed(path == "/" ? "text/html; charset=utf-8" : "application/json",
               encode_now(*selection, [&](const auto& scope) { return encode(scope, {.is_served = true}); }));
}

Result<std::string> HttpRoutes::encode_now(const wire::Selection& selection, const Encode& encode) {
  const auto profile = profiles_.fresh();
  if (!profile) return fail(profile.error());
  const std::lock_guard lock(encoding_);
  return profile::Scope::create(**profile, selection).and_then(encode);
}

Result<std::string> HttpRoutes::pprof(const HttpQuestion& question, const wire::Selection& selection) {
  const std::string_view type = question.path == kAllocsPath ? "alloc_space" : "";
  const auto window = question.parameters.find("seconds");
  if (window == question.parameters.end()) {
    return encode_now(selection, [&](const profile::Scope& scope) {
      return type.empty() ? profile::encode_pprof(scope)
                          : encode_whole(profile::with_steady_counters(scope), type, 0);
    });
  }

  const auto seconds = whole_number(window->first, window->second, kMaxSeconds);
  if (!seconds) return fail(seconds.error());
  const auto first = profiles_.fresh();
  if (!first) return fail(first.error());
  const auto earlier = profile::Scope::create(**first, selection);
  if (!earlier) return fail(earlier.error());
  if (!question.wait(std::chrono::seconds(*seconds))) return fail("the wait was cut short", ECANCELED);
  return encode_now(selection, [&](const profile::Scope& later) {
    const profile::Profile change = profile::change_between(*earlier, later);
    return encode_whole(change, type, change.time_unix_nanos - change.start_unix_nanos);
  });
}

}  // namespace allocprof::serve
