#include "cli/json.h"

#include <sys/wait.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/buckets.h"
#include "cli/choices.h"
#include "cli/explain_report.h"
#include "cli/leak_report.h"
#include "profile/model/summary.h"

namespace allocprof::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class Repeated>
Json array_of(const Repeated& values) {
  Json array = Json::array();
  for (const auto& value : values) array.push_back(value);
  return array;
}

template <class Repeated, class Convert>
Json array_of(const Repeated& values, Convert convert) {
  Json array = Json::array();
  for (const auto& value : values) array.push_back(convert(value));
  return array;
}

void put_figure(Json& object, const std::string& name, const wire::Figure& figure) {
  object[name + "_bytes"] = std::llround(figure.bytes());
  object[name + "_objects"] = std::llround(figure.objects());
  object[name + "_waste_bytes"] = std::llround(figure.waste_bytes());
  object[name + "_bytes_error"] = std::llround(figure.error_bytes());
  object[name + "_is_lower_bound"] = figure.lower_bound();
  object[name + "_is_unknown"] = figure.unknown();
}

Json frame_json(const wire::Frame& frame) {
  Json object;
  object["function"] = frame.function();
  object["file"] = frame.file();
  object["line"] = frame.line();
  object["module"] = frame.module();
  return object;
}

Json collections_json(const wire::Collections& collections) {
  return {{"allocator", collections.allocator()},
          {"count", collections.count()},
          {"pause_nanos", collections.pause_nanos()},
          {"longest_pause_nanos", collections.longest_pause_nanos()}};
}

Json unseen_growth_json(const wire::UnseenGrowth& growth) {
  constexpr std::array<std::string_view, 6> kPlaces{"mappings", "runtime_heap", "malloc_heap",
                                                    "break",    "stacks",       "static_data"};
  return {{"bytes", growth.bytes()},
          {"most_bytes", growth.most_bytes()},
          {"nanos", growth.nanos()},
          {"place", name_of(kPlaces, growth.place())},
          {"where", growth.where()}};
}

Json image_json(const wire::Image& image) {
  constexpr std::array<std::string_view, 3> kOrigins{"attach", "fork", "exec"};
  const int status = image.wait_status();
  Json object;
  object["id"] = image.id();
  object["parent"] = image.parent() == 0 ? Json() : Json(image.parent());
  object["pid"] = image.pid();
  object["comm"] = image.comm();
  object["command_line"] = image.command_line();
  object["origin"] = name_of(kOrigins, image.origin());
  object["end"] = image.end() == wire::Image::EXECUTED ? Json("exec")
                  : image.end() == wire::Image::EXITED ? Json("exit")
                                                       : Json();
  object["detached"] = image.end() == wire::Image::DETACHED;
  object["exit_status"] = image.has_wait_status() && WIFEXITED(status) ? Json(WEXITSTATUS(status)) : Json();
  object["signal"] = image.has_wait_status() && WIFSIGNALED(status) ? Json(WTERMSIG(status)) : Json();
  object["oom_killed"] = image.oom_killed();
  object["start_unix_nanos"] = image.start_unix_nanos();
  object["end_unix_nanos"] = image.end() == wire::Image::RUNNING ? Json() : Json(image.end_unix_nanos());
  object["folded_images"] = image.folded_images();
  object["allocators"] = array_of(image.allocators());
  object["collections"] = array_of(image.collections(), collections_json);
  object["mode"] = image.mode();
  object["sample_bytes"] = image.sample_bytes();
  object["overhead_percent"] = image.overhead_percent();
  object["coverage"] = image.coverage();
  object["totals_are_lower_bounds"] = image.totals_are_lower_bounds();
  object["unknown_live_allocators"] = array_of(image.unknown_live_allocators());
  object["why_windows"] = image.why_windows();
  object["gate_pause_seconds"] = image.gate_pause_seconds();
  object["has_uncovered_heap"] = image.has_uncovered_heap();
  object["uncovered_runtime"] = image.uncovered_runtime();
  object["unseen_growth"] = image.has_unseen_growth() ? unseen_growth_json(image.unseen_growth()) : Json();
  object["lost_events"] = image.lost_events();
  object["gaps"] = array_of(image.gaps());
  object["notes"] = array_of(image.notes());
  object["rss_bytes"] = image.rss_bytes();
  object["before_attach_bytes"] = image.before_attach_bytes();
  object["cgroup"] = image.cgroup();
  object["unit"] = image.unit();
  object["container"] = image.container();
  object["uid"] = image.uid();
  return object;
}

void put_row_figures(Json& object, const wire::Row& row, const wire::View& view) {
  put_figure(object, "live", row.live());
  put_figure(object, "alloc", row.allocated());
  object["unknown_bytes"] = std::llround(row.unknown().bytes());
  object["estimated"] = row.live().estimated() || row.allocated().estimated();
  object["growth_bytes_per_second"] = view.window_seconds() > 0 ? Json(row.growth()) : Json();
  object["alloc_bytes_per_second"] = view.window_seconds() > 0 ? Json(row.rate()) : Json();
}

// Only the buckets that hold something. The last has no upper edge.
template <size_t N>
Json histogram_json(const google::protobuf::RepeatedField<double>& counts, const char* edge_name,
                    const std::array<uint64_t, N>& edges) {
  Json buckets = Json::array();
  for (size_t at = 0; at < static_cast<size_t>(counts.size()); ++at) {
    const double count = counts[static_cast<int>(at)];
    if (count <= 0) continue;
    Json& bucket = buckets.emplace_back();
    bucket[edge_name] = at < N ? Json(edges[at]) : Json();
    bucket["objects"] = std::llround(count);
  }
  return buckets;
}

void put_finding(Json& object, const wire::Row& row) {
  const wire::Finding& finding = row.finding();
  object["verdict"] = name_of(kVerdictNames, finding.verdict());
  object["reason"] = finding.reason();
  object["pids"] = array_of(finding.pids());
  if (row.has_unreachable_share()) object["unreachable_share"] = row.unreachable_share();
  if (!row.has_shape()) return;
  object["growth_bytes_per_second"] = row.growth();
  object["process_count"] = finding.processes();
  object["window_seconds"] = finding.window_seconds();
  object["live_bytes_by_window"] =
      array_of(finding.live_bytes(), [](double bytes) { return std::llround(bytes); });
  const wire::Shape& shape = row.shape();
  object["short_lived_objects"] = shape.lifetimes().empty() ? 0 : std::llround(shape.lifetimes(0));
  object["short_lived_bytes"] = std::llround(shape.short_lived_bytes());
  object["sizes"] = histogram_json(shape.sizes(), "max_bytes", kSizeEdges);
  object["ages"] = histogram_json(shape.ages(), "max_nanos", kAgeEdgesNanos);
  object["lifetimes"] = histogram_json(shape.lifetimes(), "max_nanos", kAgeEdgesNanos);
}

Json row_json(const wire::Row& row, const wire::View& view) {
  Json object = frame_json(row.site());
  object["via"] = row.site().via();
  object["caller"] = row.site().has_caller() ? frame_json(row.site().caller()) : Json();
  put_row_figures(object, row, view);
  if (row.has_finding()) put_finding(object, row);
  if (view.by() == wire::BY_STACK) object["stack"] = array_of(row.stack(), frame_json);
  if (view.by() == wire::BY_TYPE) object["type"] = row.type();
  if (view.by() == wire::BY_PROCESS) {
    object.update(image_json(row.process()));
    object["shared_bytes"] = std::llround(row.shared_bytes());
  }
  return object;
}

Json summary_json(const wire::Summary& summary) {
  Json object;
  object["exact"] = summary.exact();
  object["lost_events"] = summary.lost_events();
  object["warnings"] = array_of(summary.warnings());
  object["notes"] = array_of(summary.notes());
  object["absent"] = array_of(summary.absent());
  object["coverage"] = summary.coverage();
  object["live_heap"] = profile::name_of(summary.live_heap());
  object["unknown_live_allocators"] = array_of(summary.unknown_live_allocators());
  object["totals_are_lower_bounds"] = summary.totals_are_lower_bounds();
  object["sample_bytes"] = summary.sample_bytes();
  object["process_count"] = summary.processes();
  object["uncovered_count"] = summary.uncovered();
  object["rss_bytes"] = summary.rss_bytes();
  object["before_attach_bytes"] = summary.before_attach_bytes();
  object["elapsed_seconds"] = summary.elapsed_seconds();
  object["time_unix_nanos"] = summary.time_unix_nanos();
  return object;
}

}  // namespace

std::string view_json(const wire::View& view, wire::Order order) {
  Json object = summary_json(view.summary());
  object["by"] = name_of(kGroupingNames, view.by());
  object["sort"] = name_of(kOrderNames, order);
  object["window_seconds"] = view.window_seconds();
  put_row_figures(object["total"], view.total(), view);
  object["site_count"] = view.row_count();
  if (const wire::Finding& all = view.total().finding(); view.total().has_finding()) {
    object["conclusion"] = leak_conclusion(view);
    object["smallest_leak_blocks"] = all.smallest_leak_blocks();
    object["smallest_leak_bytes_per_second"] = std::llround(all.smallest_leak_rate());
  }
  object["sites"] = array_of(view.rows(), [&view](const wire::Row& row) { return row_json(row, view); });
  return dump(object);
}

std::string lineage_json(const wire::Lineage& lineage) {
  Json object = summary_json(lineage.summary());
  object["images"] = array_of(lineage.nodes(), [](const wire::Lineage::Node& node) {
    Json image = image_json(node.image());
    put_figure(image, "alloc", node.allocated());
    put_figure(image, "live", node.live());
    put_figure(image, "tree_alloc", node.tree_allocated());
    return image;
  });
  return dump(object);
}

std::string status_json(const wire::Status& status) {
  Json object;
  object["version"] = status.version();
  object["pid"] = status.daemon_pid();
  object["start_unix_nanos"] = status.start_unix_nanos();
  object["mechanism"] = status.mechanism();
  object["lost_events"] = status.health().lost_events();
  object["losses"] = Json::object();
  for (const auto& [reason, count] : status.health().losses()) object["losses"][reason] = count;
  object["warnings"] = array_of(status.health().warnings());
  object["live_table_threshold_bytes"] = status.health().live_table_threshold_bytes();
  Json targets;
  targets["all"] = status.targets().all();
  targets["pids"] = array_of(status.targets().pids());
  targets["names"] = array_of(status.targets().names());
  targets["cgroups"] = array_of(status.targets().cgroups());
  targets["units"] = array_of(status.targets().units());
  object["targets"] = std::move(targets);
  object["processes"] = array_of(status.processes(), image_json);
  return dump(object);
}

std::string diagnosis_json(const wire::Diagnosis& diagnosis, bool passed) {
  Json object;
  object["ok"] = passed;
  object["checks"] = array_of(diagnosis.checks(), [](const wire::Check& check) {
    constexpr std::array<std::string_view, 3> kVerdicts{"ok", "limited", "failed"};
    Json finding;
    finding["name"] = check.name();
    finding["verdict"] = name_of(kVerdicts, check.verdict());
    finding["detail"] = check.detail();
    finding["cure"] = check.cure();
    return finding;
  });
  return dump(object);
}

std::string explanation_json(const wire::Explanation& explanation) {
  const auto site_json = [](const wire::Explanation::Site& site) {
    return Json{{"function", site.function()},
                {"file", site.file()},
                {"line", site.line()},
                {"bytes", site.bytes()},
                {"estimated", site.estimated()}};
  };
  Json object;
  object["pid"] = explanation.pid();
  object["comm"] = explanation.comm();
  object["rss_bytes"] = explanation.rss_bytes();
  object["parts"] = array_of(explanation.parts(), [](const wire::Explanation::Part& part) {
    return Json{
        {"name", name_of(kPartNames, part.kind())}, {"bytes", part.bytes()}, {"estimated", part.estimated()}};
  });
  object["pinning"] = array_of(explanation.pinning(), site_json);
  object["mapping"] = array_of(explanation.mapping(), site_json);
  object["notes"] = array_of(explanation.notes());
  object["warnings"] = Json::array();
  if (!explanation.unknown_live_warning().empty())
    object["warnings"].push_back(explanation.unknown_live_warning());
  object["advice"] = explanation.advice();
  return dump(object);
}

std::string attach_json(const wire::AttachReply& reply) {
  Json object;
  object["pids"] = array_of(reply.pids());
  object["warnings"] = array_of(reply.warnings());
  return dump(object);
}

std::string detach_json(const wire::DetachReply& reply) {
  Json object;
  object["pids"] = array_of(reply.pids());
  return dump(object);
}

}  // namespace allocprof::cli
