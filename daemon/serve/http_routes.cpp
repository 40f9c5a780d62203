#include "daemon/serve/http_routes.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "daemon/serve/prometheus.h"
#include "profile/formats/exports.h"
#include "profile/formats/html/html.h"
#include "profile/formats/profile_file.h"
#include "profile/views/scrape.h"

namespace allocprof::serve {
namespace {

constexpr std::string_view kHeapPath = "/debug/pprof/heap", kAllocsPath = "/debug/pprof/allocs";
constexpr std::array<std::string_view, 7> kHttpPaths{"/",        "/page.json", kHeapPath, kAllocsPath,
                                                     "/metrics", "/targets",   "/ping"};

constexpr std::string_view kExportPath = "/export/";

// Returns the format that a path of the form /export/NAME names, or null.
const profile::ExportFormat* format_in(std::string_view path) {
  if (!path.starts_with(kExportPath)) return nullptr;
  const auto formats = profile::export_formats();
  const auto found =
      std::ranges::find(formats, path.substr(kExportPath.size()), &profile::ExportFormat::name);
  return found == formats.end() ? nullptr : &*found;
}

Result<uint32_t> whole_number(const std::string& name, const std::string& text, uint32_t most) {
  uint32_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number > 0 && number <= most) return number;
  return fail(fmt::format("{}='{}' is not a whole number from 1 to {}", name, printable(text), most), EINVAL);
}

// A misspelt parameter is refused, since ignoring it would pass the whole machine off as one process.
Result<wire::Selection> selection_in(const HttpRequest& request) {
  const bool is_pprof = request.path == kHeapPath || request.path == kAllocsPath;
  wire::Selection selection;
  for (const auto& [name, text] : request.parameters) {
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

Result<HttpResponse> typed(std::string_view content_type, Result<std::string> body) {
  if (!body) return fail(body.error());
  return HttpResponse{std::string(content_type), std::move(*body)};
}

}  // namespace

Result<HttpResponse> HttpRoutes::answer(const HttpRequest& request) {
  const std::string& path = request.path;
  const profile::ExportFormat* format = format_in(path);
  if (format == nullptr && std::ranges::count(kHttpPaths, path) == 0) {
    return fail(fmt::format("no such path; there are {} {}{}", fmt::join(kHttpPaths, " "), kExportPath,
                            fmt::join(profile::export_format_names(), "|")),
                ENOENT);
  }
  if (path == "/ping") return HttpResponse{"text/plain; charset=utf-8", "ok\n"};
  if (path == "/targets") {
    if (!request.parameters.empty()) return fail("/targets takes no parameters", EINVAL);
    return typed("application/json", backend_.status().map([&](const auto& status) {
      return targets_json(status, request.host);
    }));
  }
  const auto selection = selection_in(request);
  if (!selection) return fail(selection.error());
  if (path == "/metrics") return typed("text/plain; version=0.0.4; charset=utf-8", metrics(*selection));
  if (format != nullptr) {
    return typed(format->media_type,
                 export_now(
                     *selection, [&](const profile::Scope& scope) { return format->encode({scope}); },
                     format->shows_peak));
  }
  if (path == kHeapPath || path == kAllocsPath)
    return typed("application/octet-stream", pprof(request, *selection));
  const auto encode = path == "/" ? profile::encode_html : profile::encode_html_data;
  return typed(
      path == "/" ? "text/html; charset=utf-8" : "application/json",
      export_now(*selection, [&](const auto& scope) { return encode(scope, {.is_served = true}); }, true));
}

Result<std::string> HttpRoutes::metrics(const wire::Selection& selection) {
  const auto status = selection.ByteSizeLong() == 0 ? backend_.status() : wire::Status();
  if (!status) return fail(status.error());
  const auto profile = profiles_.fresh(selection);
  if (!profile) return fail(profile.error());
  const std::lock_guard lock(metrics_mutex_);
  return profile::Scope::create(**profile, selection).map([&](const profile::Scope& scope) {
    return metrics_text(scope, *status);
  });
}

Result<std::string> HttpRoutes::export_now(const wire::Selection& selection, const Encode& encode,
                                           bool with_peaks) {
  const auto profile = profiles_.fresh(selection, with_peaks);
  if (!profile) return fail(profile.error());
  const auto turn = backend_.wait_for_export_turn();
  return profile::Scope::create(**profile, selection).and_then(encode);
}

Result<std::string> HttpRoutes::pprof(const HttpRequest& request, const wire::Selection& selection) {
  const std::string_view type = request.path == kAllocsPath ? "alloc_space" : "";
  const auto window = request.parameters.find("seconds");
  if (window == request.parameters.end()) {
    return export_now(selection, [&](const profile::Scope& scope) {
      return type.empty() ? profile::encode_pprof(scope)
                          : encode_whole(profile::with_steady_counters(scope), type, 0);
    });
  }

  const auto seconds = whole_number(window->first, window->second, kMaxSeconds);
  if (!seconds) return fail(seconds.error());
  const auto first = profiles_.fresh(selection);
  if (!first) return fail(first.error());
  const auto earlier = profile::Scope::create(**first, selection);
  if (!earlier) return fail(earlier.error());
  if (!request.wait(std::chrono::seconds(*seconds))) return fail("the wait was cut short", ECANCELED);
  return export_now(selection, [&](const profile::Scope& later) {
    const profile::Profile change = profile::change_between(*earlier, later);
    return encode_whole(change, type, change.time_unix_nanos - change.start_unix_nanos);
  });
}

}  // namespace allocprof::serve
