#include "profile/formats/html/html.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include "base/units.h"
#include "profile/formats/html/packed_stacks.h"
#include "profile/formats/json_text.h"
#include "profile/model/summary.h"
#include "profile/views/lineage.h"

extern "C" const char allocprof_html_template[];

namespace allocprof::profile {
namespace {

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

std::string size_text(const wire::Figure& figure) {
  if (figure.unknown()) return "unknown";
  return (figure.lower_bound() ? "at least " : figure.estimated() ? "~" : "") + format_size(figure.bytes());
}

Result<std::string> processes_json(const Scope& scope) {
  wire::Selection selection;
  selection.set_profile(scope.selection().profile());
  selection.set_real_sizes(scope.has_real_sizes());
  for (const wire::Image* image : scope.images()) selection.add_images(image->id());
  return lineage(scope.profile(), selection).map([&](const wire::Lineage& tree) {
    return json_list(tree.nodes(), [&](const wire::Lineage::Node& node) {
      const wire::Image& image = node.image();
      return fmt::format(
          R"({{"id":{},"depth":{},"pid":{},"command":{},"state":"{}","live":"{}","allocated":"{}"}})",
          image.id(), node.depth(), image.pid(),
          json_string(image.command_line().empty() ? image.comm() : image.command_line()), state_text(image),
          scope.member(image.id()).holds ? size_text(node.live()) : "", size_text(node.allocated()));
    });
  });
}

std::string timeline_json(const Profile& profile) {
  return json_list(profile.timeline, [&](const TimelinePoint& point) {
    const double nanos =
        static_cast<double>(point.unix_nanos) - static_cast<double>(profile.start_unix_nanos);
    return fmt::format("[{:.3f},{},{}]", std::max(nanos, 0.0) / 1e9, point.live_bytes, point.rss_bytes);
  });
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
  const bool may_be_empty =
      summary.live_heap() == wire::Summary::KNOWN && (options.is_served || options.base);
  const bool shows_live =
      summary.live_heap() != wire::Summary::UNKNOWN && (may_be_empty || has_known_live_blocks(scope));
  return shows_live ? "inuse_space" : "alloc_space";
}

}  // namespace

Result<std::string> encode_html_data(const Scope& scope, const HtmlOptions& options) {
  const auto stacks = pack_stacks(scope, options.base);
  if (!stacks) return fail(stacks.error());
  const auto processes = processes_json(scope);
  if (!processes) return fail(processes.error());
  wire::Summary summary = summarize(scope);
  bool is_windowed = summary.coverage() < 1;
  if (options.base) {
    const wire::Summary before = summarize(*options.base);
    for (const std::string& warning : before.warnings()) summary.add_warnings("baseline: " + warning);
    summary.set_exact(summary.exact() && before.exact());
    is_windowed |= before.coverage() < 1;
    summary.set_live_heap(std::max(summary.live_heap(), before.live_heap()));
    if (before.totals_are_lower_bounds()) summary.set_totals_are_lower_bounds(true);
  }
  return fmt::format(
      R"({{"subject":{},"exact":{},"is_windowed":{},"sample_bytes":{},"elapsed_seconds":{},"time_unix_millis":{},)"
      R"("live_heap":"{}","lower_bounds":{},)"
      R"("warnings":{},"notes":{},"metric":{},"has_base":{},"is_served":{},"timeline":{},"processes":{},"stacks":{}}})",
      json_string(subject_text(summary)), summary.exact(), is_windowed, summary.sample_bytes(),
      summary.elapsed_seconds(), summary.time_unix_nanos() / 1'000'000, name_of(summary.live_heap()),
      summary.totals_are_lower_bounds(), json_list(summary.warnings(), json_string),
      json_list(summary.notes(), json_string), json_string(opening_metric(scope, options, summary)),
      options.base != nullptr, options.is_served, timeline_json(scope.profile()), *processes, *stacks);
}

Result<std::string> encode_html(const Scope& scope, const HtmlOptions& options) {
  return encode_html_data(scope, options).map([](const std::string& data) {
    return fmt::format("{}<script id=\"data\" type=\"application/json\">{}</script>\n",
                       static_cast<const char*>(allocprof_html_template), data);
  });
}

}  // namespace allocprof::profile
