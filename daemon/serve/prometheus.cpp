#include "daemon/serve/prometheus.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <cmath>
#include <map>

#include "base/text.h"
#include "profile/formats/json_text.h"
#include "profile/model/summary.h"

namespace allocprof::serve {
namespace {

class Exposition {
 public:
  void declare(std::string_view name, std::string_view help) {
    name_ = fmt::format("allocprof_{}", name);
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }

  void add_labelled(std::string_view label, std::string_view text, double value) {
    text_ += fmt::format("{}{{{}=\"{}\"}} {}\n", name_, label,
                         absl::StrReplaceAll(printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}), value);
  }

  template <class Number>
  void add(std::string_view name, Number value, std::string_view help) {
    declare(name, help);
    text_ += fmt::format("{} {}\n", name_, value);
  }

  const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void add_heap_metrics(const profile::Scope& scope, const wire::Summary& summary, Exposition& metrics) {
  profile::Amount allocated, live, unknown;
  for (const profile::Sample& sample : scope.profile().samples) {
    const auto [allocator, holder] = scope.share(sample);
    if (allocator) allocated += sample.allocated;
    if (holder && !scope.window_effects(*holder, sample).has_unknown_live) live += sample.live;
    if (holder) live.allow_for(holder->unseen);
    if (holder) unknown += sample.unknown;
  }
  // A gap in a graph is right where the heap is unknown; a fall to zero would read as good news.
  if (summary.live_heap() != wire::Summary::UNKNOWN) {
    metrics.add("live_bytes", std::round(live.bytes), "Allocated and not yet freed.");
    metrics.add("live_error_bytes", std::round(profile::to_figure(live).error_bytes()),
                "Half the width of the 95% interval of the live bytes.");
    metrics.add("live_objects", std::round(live.objects), "Blocks allocated and not yet freed.");
  }
  metrics.add("live_heap_known", summary.live_heap() == wire::Summary::KNOWN ? 1 : 0,
              "0 if the live figures leave out allocators that were probed in windows.");
  metrics.add("totals_are_lower_bounds", summary.totals_are_lower_bounds() ? 1 : 0,
              "1 if the allocated totals leave out calls that were made between windows.");
  metrics.add("unknown_bytes", std::round(unknown.bytes), "In blocks whose free may have been missed.");
  metrics.add("allocated_bytes_total", std::round(allocated.bytes), "Allocated since the attach.");
  metrics.add("allocations_total", std::round(allocated.objects), "Allocations since the attach.");
}

std::string target_json(const wire::Image& image, std::string_view host) {
  const std::string pid = std::to_string(image.pid());
  const std::map<std::string_view, std::string_view> labels{
      {"pid", pid},
      {"comm", image.comm()},
      {"service_name", image.unit().empty() ? image.comm() : image.unit()},
      {"unit", image.unit()},
      {"container", image.container()},
      {"__meta_allocprof_cgroup", image.cgroup()}};
  std::string json =
      fmt::format(R"({{"targets":[{}],"labels":{{"__param_pid":"{}")", profile::json_string(host), pid);
  for (const auto& [name, value] : labels) {
    if (!value.empty()) json += fmt::format(",\"{}\":{}", name, profile::json_string(value));
  }
  return json + "}}";
}

}  // namespace

std::string metrics_text(const profile::Scope& scope, const wire::Status& status) {
  Exposition metrics;
  const wire::Summary summary = profile::summarize(scope);
  add_heap_metrics(scope, summary, metrics);
  metrics.add("resident_bytes", summary.rss_bytes(),
              "The sum of the resident sizes of the running processes.");
  metrics.add("processes", summary.running(), "Running processes that are profiled.");
  metrics.add("exact", summary.exact() ? 1 : 0, "1 if nothing was sampled, lost or left uncovered.");
  metrics.add("warnings", summary.warnings_size(),
              "Reasons why figures may be wrong; allocprof top lists them.");
  metrics.add("coverage_ratio", summary.coverage(),
              "The lowest share of time that a process was under probes.");
  metrics.add("overhead_ratio", summary.overhead_percent() / 100, "The cores that probes have cost lately.");
  if (!scope.is_whole()) return metrics.text();

  const wire::Health& health = scope.profile().health;
  metrics.add("events_lost_total", health.lost_events(), "Events lost for any reason.");
  metrics.declare("events_dropped_total", "Events lost, by reason.");
  for (const auto& [reason, count] : std::map(health.losses().begin(), health.losses().end()))
    metrics.add_labelled("reason", reason, static_cast<double>(count));
  metrics.add("start_time_seconds", status.start_unix_nanos() / 1'000'000'000,
              "When capture began, in Unix time.");
  metrics.declare("build_info", "The daemon's version.");
  metrics.add_labelled("version", status.version(), 1);
  return metrics.text();
}

std::string targets_json(const wire::Status& status, std::string_view host) {
  std::vector<const wire::Image*> covered;
  for (const wire::Image& image : status.processes()) {
    if (!image.allocators().empty()) covered.push_back(&image);
  }
  return profile::json_list(covered, [&](const wire::Image* image) { return target_json(*image, host); }) +
         "\n";
}

}  // namespace allocprof::serve
