#include "profile/formats/html/html.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <optional>

#include "profile/formats/html/packed_stacks.h"
#include "profile/formats/json_text.h"
#include "profile/model/page_profiles.h"
#include "profile/model/summary.h"
#include "profile/views/lineage.h"
#include "profile/views/moment.h"

extern "C" const char allocprof_html_template[];

namespace allocprof::profile {
namespace {

constexpr int64_t kNanosInMilli = 1'000'000;

// Takes values that are JSON already, or that fmt writes as JSON does.
class JsonFields {
 public:
  template <class Value>
  JsonFields& add(std::string_view key, const Value& value) {
    fmt::format_to(std::back_inserter(text_), "{}\"{}\":{}", text_.empty() ? "{" : ",", key, value);
    return *this;
  }
  std::string finish() { return std::move(text_) + "}"; }

 private:
  std::string text_;
};

std::string subject_text(const wire::Summary& summary) {
  if (!summary.has_subject())
    return summary.processes() > 1 ? fmt::format("{} processes", summary.processes()) : "";
  return fmt::format("{} ({}){}", summary.subject().comm(), summary.subject().pid(),
                     summary.processes() > 1 ? fmt::format(" and {} more", summary.processes() - 1) : "");
}

std::string state_text(const wire::Image& image) {
  if (image.oom_killed()) return "OOM-killed";
  if (image.end() == wire::Image::RUNNING) return "running";
  if (image.end() == wire::Image::EXECUTED) return "exec";
  if (image.end() == wire::Image::DETACHED) return "detached";
  if (!image.has_wait_status()) return "exit";
  const int status = image.wait_status();
  return WIFSIGNALED(status) ? fmt::format("signal {}", WTERMSIG(status))
                             : fmt::format("exit {}", WEXITSTATUS(status));
}

Tally tally_processes(const Scope& scope) {
  wire::Query query;
  query.set_by(wire::BY_PROCESS);
  SiteFinder sites(scope.profile());
  return tally(scope, query, sites);
}

Result<std::string> processes_json(const Scope& scope) {
  absl::flat_hash_map<uint64_t, Group> sums;
  for (const Group& group : tally_processes(scope).groups) sums[group.key] = group;
  wire::Selection selection;
  selection.set_profile(scope.selection().profile());
  for (const wire::Image* image : scope.images()) selection.add_images(image->id());
  return lineage(scope.profile(), selection).map([&](const wire::Lineage& tree) {
    return json_list(tree.nodes(), [&](const wire::Lineage::Node& node) {
      const wire::Image& image = node.image();
      const Scope::Member& member = scope.member(image.id());
      Group& sum = sums[image.id()];
      sum.windows |= member.windows;
      return JsonFields()
          .add("id", image.id())
          .add("depth", node.depth())
          .add("pid", image.pid())
          .add("start", fmt::format(R"("{:x}")", image.start_unix_nanos()))
          .add("was_attached", image.origin() == wire::Image::ATTACH)
          .add("comm", json_string(image.comm()))
          .add("command", json_string(image.command_line().empty() ? image.comm() : image.command_line()))
          .add("state", json_string(state_text(image)))
          .add("holds", member.holds)
          .add("quality", sum_json(sum))
          .finish();
    });
  });
}

std::string total_json(const Scope* scope) {
  return scope ? sum_json(tally_processes(*scope).total, true) : "null";
}

// Times on the page count from the start of the timeline, which the profile of a peak has too.
std::string seconds_json(const Profile& profile, int64_t unix_nanos) {
  const int64_t start =
      profile.timeline.empty() ? profile.start_unix_nanos : profile.timeline.front().unix_nanos;
  if (start <= 0 || unix_nanos <= 0) return "null";
  return fmt::format("{:.3f}", std::max(static_cast<double>(unix_nanos - start), 0.0) / 1e9);
}

std::string timeline_json(const Profile& profile) {
  return json_list(profile.timeline, [&](const TimelinePoint& point) {
    return fmt::format("[{},{},{}]", seconds_json(profile, point.unix_nanos), point.live_bytes,
                       point.rss_bytes);
  });
}

std::vector<std::string_view> absent_figures(const Scope& scope, const Scope* base) {
  std::vector<std::string_view> keys;
  for (const auto& [key, lacks] : {std::pair{"live_bytes", &AbsentFigures::live_bytes},
                                   {"live_objects", &AbsentFigures::live_objects},
                                   {"alloc_bytes", &AbsentFigures::alloc_bytes},
                                   {"alloc_objects", &AbsentFigures::alloc_objects}}) {
    if (scope.profile().absent.*lacks || (base && base->profile().absent.*lacks)) keys.emplace_back(key);
  }
  return keys;
}

bool has_known_live_blocks(const Scope& scope) {
  return std::ranges::any_of(scope.profile().samples, [&](const Sample& sample) {
    const Scope::Member* holder = scope.share(sample).holder;
    return sample.live.bytes > 0 && holder && !scope.window_effects(*holder, sample).has_unknown_live;
  });
}

// A served page may get live blocks later, and a comparison may show that they have all gone.
std::string_view opening_metric(const Scope& scope, const HtmlOptions& options,
                                const wire::Summary& summary) {
  if (!options.metric.empty()) return options.metric;
  const auto absent = absent_figures(scope, options.base);
  const auto has = [&](std::string_view key) { return std::ranges::count(absent, key) == 0; };
  if (!has("live_bytes"))
    return has("alloc_bytes") ? "alloc_space" : has("live_objects") ? "inuse_objects" : "alloc_objects";
  const bool may_be_empty =
      summary.live_heap() == wire::Summary::KNOWN && (options.is_served || options.base);
  const bool shows_live =
      summary.live_heap() != wire::Summary::UNKNOWN && (may_be_empty || has_known_live_blocks(scope));
  return shows_live || !has("alloc_bytes") ? "inuse_space" : "alloc_space";
}

wire::Summary summary_of_page(const Scope& scope, const Scope* base, const wire::ExportRequest& request) {
  wire::Summary summary = summarize(scope);
  for (const std::string& note : request.notes()) summary.add_notes(note);
  if (base == nullptr) return summary;
  const wire::Summary before = summarize(*base);
  for (const std::string& warning : before.warnings()) summary.add_warnings("baseline: " + warning);
  summary.set_exact(summary.exact() && before.exact());
  summary.set_sample_bytes(std::max(summary.sample_bytes(), before.sample_bytes()));
  summary.set_live_heap(std::max(summary.live_heap(), before.live_heap()));
  return summary;
}

// Adds what the page is of, and how far it can be trusted.
void add_heading(JsonFields& fields, const Scope& scope, const HtmlOptions& options,
                 const wire::ExportRequest& request) {
  const wire::Summary summary = summary_of_page(scope, options.base, request);
  const wire::Selection& selection = scope.selection();
  const auto side = [](const std::string& name, const char* otherwise) {
    return json_string(name.empty() ? otherwise : name);
  };
  const std::string comparison = JsonFields()
                                     .add("before", side(request.base_name(), "the baseline"))
                                     .add("after", side(request.name(), "now"))
                                     .finish();
  const wire::Moment::Kind moment = request.moment();
  fields.add("subject", json_string(subject_text(summary)))
      .add("kind", json_string(name_of(scope.profile().kind)))
      .add("moment", json_string(moment == wire::Moment::PEAK   ? "peak"
                                 : moment == wire::Moment::OOM  ? "oom"
                                 : moment == wire::Moment::TIME ? "time"
                                                                : "now"))
      .add("comparison", options.base ? comparison : "null")
      .add("real_sizes", scope.has_real_sizes())
      .add("focus", json_string(selection.focus()))
      .add("skip", json_list(selection.skip(), json_string))
      .add("cumulative", selection.cumulative())
      .add("exact", summary.exact())
      .add("sample_bytes", summary.sample_bytes())
      .add("elapsed_seconds", summary.elapsed_seconds())
      .add("time_unix_millis", summary.time_unix_nanos() / kNanosInMilli)
      .add("live_heap", json_string(name_of(summary.live_heap())))
      .add("absent", json_list(absent_figures(scope, options.base), json_string))
      .add("warnings", json_list(summary.warnings(), json_string))
      .add("notes", json_list(summary.notes(), json_string))
      .add("metric", json_string(opening_metric(scope, options, summary)))
      .add("is_served", options.is_served);
}

}  // namespace

Result<std::string> encode_html_data(const Scope& scope, const HtmlOptions& options) {
  const wire::ExportRequest& request =
      options.request ? *options.request : wire::ExportRequest::default_instance();
  const Profile& profile = scope.profile();
  const Scope* base = options.base;

  // A page does without a peak that was not kept.
  wire::Selection past = scope.selection();
  past.set_with_ended(true);
  const Result<Profile> then = base ? fail("a comparison has no one peak") : at_peak(profile, past);
  const auto peak_scope = then.and_then([&](const Profile& one) { return Scope::create(one, past); });
  const Scope* peak = peak_scope ? &*peak_scope : nullptr;
  const int64_t peak_nanos = peak                                     ? then->time_unix_nanos
                             : request.moment() == wire::Moment::PEAK ? profile.time_unix_nanos
                                                                      : 0;

  const auto stacks = pack_stacks({scope, base, peak});
  if (!stacks) return fail(stacks.error());
  // The processes and the timeline are of one side, so a comparison leaves them out.
  const auto processes = base ? Result<std::string>("[]") : processes_json(scope);
  if (!processes) return fail(processes.error());
  JsonFields fields;
  add_heading(fields, scope, options, request);
  const bool is_whole =
      scope.has_every_image() && scope.selection().focus().empty() && !scope.has_real_sizes();
  return fields.add("has_peak", peak != nullptr)
      .add("peak_unix_millis", peak_nanos / kNanosInMilli)
      .add("peak_seconds", seconds_json(profile, peak_nanos))
      .add("totals", fmt::format("[{},{},{}]", total_json(&scope), total_json(base), total_json(peak)))
      .add("lacks_errors", fmt::format("[{},{}]", profile.lacks_errors, base && base->profile().lacks_errors))
      .add("intervals", fmt::format("[{},{}]", summarize(scope).sample_bytes(),
                                    base ? summarize(*base).sample_bytes() : 0))
      .add("is_whole", is_whole)
      .add("timeline", base || profile.kind != Kind::kHeap ? "[]" : timeline_json(profile))
      .add("processes", *processes)
      .add("stacks", *stacks)
      .finish();
}

Result<std::string> encode_html(const Scope& scope, const HtmlOptions& options) {
  return encode_html_data(scope, options).map([](const std::string& data) {
    return fmt::format("{}<script id=\"data\" type=\"application/json\">{}</script>\n",
                       static_cast<const char*>(allocprof_html_template), data);
  });
}

}  // namespace allocprof::profile
