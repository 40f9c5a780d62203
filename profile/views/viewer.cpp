#include "profile/views/viewer.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "profile/model/doubted_lines.h"
#include "profile/model/foreign_figures.h"
#include "profile/model/summary.h"
#include "profile/model/wrappers.h"
#include "profile/views/callers.h"
#include "profile/views/diff.h"
#include "profile/views/lifetime_analysis.h"
#include "profile/views/tally.h"
#include "profile/views/timeline.h"

namespace allocprof::profile {
namespace {

// Rates are taken over one to two of these: long enough to be steady, and short enough to follow a change.
constexpr int64_t kHalfWindowNanos = 5'000'000'000;
// After this long without a query, its earlier answers are too old to compare with.
constexpr int64_t kForgetNanos = 60'000'000'000;
constexpr int64_t kShortestWindowNanos = 500'000'000;  // Any less would magnify noise.

struct Ranked {
  const Group* group = nullptr;
  double growth = 0;
  double rate = 0;
  double rank = 0;  // Rows are sorted by this first, and then by the query's order.

  // These are the figures as the row shows them. An unknown live figure counts as none, so that such rows
  // fall back on the order of their allocations.
  Amount live() const {
    if (!group->windows.has_unknown_live) return group->live;
    return group->windows.is_live_unknown() ? Amount{} : at_least(group->live);
  }
  Amount allocated() const {
    return group->windows.lower_bound ? at_least(group->allocated) : group->allocated;
  }

  double measure(wire::Order order) const {
    switch (order) {
      case wire::LIVE_COUNT:
        return live().objects;
      case wire::GROWTH:
        return group->windows.has_unknown_live ? 0 : growth;
      case wire::ALLOC:
        return allocated().bytes;
      case wire::ALLOC_COUNT:
        return allocated().objects;
      case wire::RATE:
        return rate;
      default:
        return live().bytes;
    }
  }
};

wire::Row figures_of(const Ranked& ranked) {
  const Group& group = *ranked.group;
  wire::Row row;
  row.set_key(group.key);
  *row.mutable_live() = live_figure(group.live, group.windows);
  *row.mutable_allocated() = allocated_figure(group.allocated, group.windows);
  if (!group.unknown.empty()) *row.mutable_unknown() = to_figure(group.unknown);
  row.set_growth(ranked.growth);
  row.set_rate(ranked.rate);
  return row;
}

// The difference between two lower bounds of the live heap bounds nothing.
void mark_unknown_changes(wire::View& view) {
  const auto mark = [](wire::Row& row) { row.mutable_live()->set_unknown(row.live().lower_bound()); };
  mark(*view.mutable_total());
  for (wire::Row& row : *view.mutable_rows()) mark(row);
}

void name_row(const Group& group, wire::Grouping by, const Scope& scope, SiteFinder& sites, wire::Row& row) {
  if (by == wire::BY_PROCESS) {
    if (const wire::Image* image = scope.member(static_cast<uint32_t>(group.key)).image)
      *row.mutable_process() = *image;
  } else if (by == wire::BY_TYPE) {
    row.set_type(type_name(scope.profile().labels[group.sample->type]));
  } else {
    wire::Frame& site = *row.mutable_site() = sites.row_frame(group.sample->stack, by, group.key);
    if (by != wire::BY_FUNCTION && by != wire::BY_FILE) return;
    site.clear_line();
    site.clear_via();
    if (site.has_caller()) site.mutable_caller()->clear_line();
    if (by != wire::BY_FILE) return;
    site.clear_function();
    site.clear_caller();
  }
}

void keep_matches(std::vector<Ranked>& rows, const wire::Query& query, const Scope& scope,
                  SiteFinder& sites) {
  const std::string wanted = lowercase(query.filter());
  const auto has = [&](const std::string& text) { return lowercase(text).find(wanted) != std::string::npos; };
  if (query.by() == wire::BY_STACK) {
    const Profile& profile = scope.profile();
    std::vector<bool> functions;
    for (const Function& function : profile.symbols->functions)
      functions.push_back(has(function.name) || has(function.file));
    std::vector<bool> locations;
    for (const Location& location : profile.symbols->locations) {
      locations.push_back(
          std::ranges::any_of(location.lines, [&](Line line) -> bool { return functions[line.function]; }));
    }
    std::erase_if(rows, [&](const Ranked& row) {
      uint32_t node = row.group->sample->stack;
      while (node != 0 && !locations[profile.stacks[node].location]) node = profile.stacks[node].caller;
      return node == 0;
    });
    return;
  }
  std::erase_if(rows, [&](const Ranked& ranked) {
    wire::Row row;
    name_row(*ranked.group, query.by(), scope, sites, row);
    const wire::Frame& site = row.site();
    const wire::Image& process = row.process();
    return !(has(site.function()) || has(site.file()) || has(site.module()) || has(site.via()) ||
             has(site.caller().function()) || has(row.type()) || has(process.comm()) ||
             has(process.command_line()) || has(process.unit()) ||
             (row.has_process() && has(std::to_string(process.pid()))));
  });
}

void keep_first(std::vector<Ranked>& rows, const wire::Query& query) {
  const auto rank = [order = query.order()](const Ranked& row) {
    return std::tuple(row.rank, -row.measure(order), -row.live().bytes, -row.allocated().bytes,
                      row.group->key);
  };
  const size_t count = query.limit() == 0 ? rows.size() : std::min<size_t>(query.limit(), rows.size());
  std::ranges::nth_element(rows, rows.begin() + static_cast<ptrdiff_t>(count), {}, rank);
  rows.resize(count);
  std::ranges::sort(rows, {}, rank);
}

void add_shared_bytes(const Scope& scope, wire::View& view) {
  auto held = holdings(scope);
  for (wire::Row& row : *view.mutable_rows()) {
    const double shared = held[row.process().id()].bytes - row.live().bytes();
    if (row.has_process() && !row.live().lower_bound() && shared >= 1) row.set_shared_bytes(shared);
  }
}

void list_unnamed_modules(const Symbols& symbols, wire::View& view) {
  absl::flat_hash_map<std::string_view, const std::string*> paths;
  for (const Mapping& mapping : symbols.mappings) {
    if (mapping.path.starts_with('/')) paths[base_name(mapping.path)] = &mapping.path;
  }
  for (const wire::Row& row : view.rows()) {
    if (!is_unnamed(row.site().function())) continue;
    if (const auto module = paths.extract(row.site().module())) view.add_unnamed_modules(*module.mapped());
  }
}

bool choose_sites_alike(const wire::Selection& one, const wire::Selection& other) {
  return one.cumulative() == other.cumulative() && std::ranges::equal(one.skip(), other.skip()) &&
         std::ranges::equal(one.wrappers(), other.wrappers());
}

}  // namespace

Result<wire::ViewReply> Viewer::view(const Profile& profile, const wire::ViewRequest& request) {
  if (std::exchange(baseline_number_, request.baseline()) != request.baseline()) {
    past_answers_.clear();
    baseline_ = request.baseline() == 0 ? Profile() : profile;
    baseline_.stats = nullptr;
  }
  if (request.baseline() == 0) return view_all(profile, request);
  auto reply = view_all(change_since(baseline_, profile), request);
  if (!reply) return reply;
  reply->set_baseline_unix_nanos(baseline_.time_unix_nanos);
  for (wire::View& changes : *reply->mutable_views()) mark_unknown_changes(changes);
  return reply;
}

Result<wire::ViewReply> Viewer::view_all(const Profile& profile, const wire::ViewRequest& request) {
  if (request.queries_size() > kMaxQueries) {
    return fail(fmt::format("a request may hold at most {} queries", kMaxQueries));
  }
  std::optional<SiteFinder> sites;
  const wire::Selection* chosen_for = nullptr;
  wire::ViewReply reply;
  for (const wire::Query& query : request.queries()) {
    if (!chosen_for || !choose_sites_alike(*chosen_for, query.selection()))
      sites.emplace(profile, query.selection());
    chosen_for = &query.selection();
    auto answer = view(profile, query, *sites);
    if (!answer) return fail(answer.error());
    mark_absent_figures(*answer);
    *reply.add_views() = std::move(*answer);
  }
  return reply;
}

bool Viewer::Reading::has_lost_rows(const Tally& now) const {
  const auto is_still_there = [this](const Group& group) {
    const auto then = rows.find(group.key);
    return then != rows.end() && then->second.allocated > 0;
  };
  return std::ranges::count_if(rows, [](const auto& row) { return row.second.allocated > 0; }) >
         std::ranges::count_if(now.groups, is_still_there);
}

Viewer::PastAnswers& Viewer::past_answers_to(const wire::Query& query, int64_t now) {
  wire::Query subject = query;
  subject.clear_order();
  subject.clear_limit();
  subject.clear_filter();
  const std::string name = subject.SerializeAsString();
  std::erase_if(past_answers_, [now](const PastAnswers& past) {
    return now < past.asked_unix_nanos || now - past.asked_unix_nanos > kForgetNanos;
  });
  if (const auto found = std::ranges::find(past_answers_, name, &PastAnswers::query);
      found != past_answers_.end()) {
    past_answers_.splice(past_answers_.begin(), past_answers_, found);
  } else {
    past_answers_.push_front({.query = name});
    if (past_answers_.size() > kMaxQueries) past_answers_.pop_back();
  }
  past_answers_.front().asked_unix_nanos = now;
  return past_answers_.front();
}

Result<wire::View> Viewer::view(const Profile& profile, const wire::Query& query, SiteFinder& sites) {
  if (!wire::Grouping_IsValid(query.by()) || !wire::Order_IsValid(query.order())) {
    return fail(
        "this allocprofd does not know that grouping or order; restart it from the same release as "
        "allocprof");
  }
  const auto scope = Scope::create(profile, query.selection());
  if (!scope) return fail(scope.error());
  if (query.has_callers()) return view_callers(*scope, query, sites);
  const Tally sums = tally(*scope, query, sites);

  const int64_t now = profile.time_unix_nanos;
  PastAnswers& past = past_answers_to(query, now);
  // A row goes when its function gets a name or turns out to be a wrapper. Its bytes are then in other rows,
  // and would look like their growth.
  if (query.by() <= wire::BY_FILE && past.newer.has_lost_rows(sums)) past.older = past.newer = {};
  if (query.by() <= wire::BY_FILE && past.older.has_lost_rows(sums)) past.older = {};
  const bool remember = past.newer.unix_nanos == 0 || now - past.newer.unix_nanos >= kHalfWindowNanos;
  if (remember) {
    past.older = std::exchange(past.newer, {now, {}, {sums.total.live.bytes, sums.total.allocated.bytes}});
    past.newer.rows.reserve(sums.groups.size());
    for (const Group& group : sums.groups)
      past.newer.rows[group.key] = {group.live.bytes, group.allocated.bytes};
  }
  const bool only_newer = past.older.unix_nanos == 0 && now - past.newer.unix_nanos >= kShortestWindowNanos;
  const Reading& before = only_newer ? past.newer : past.older;
  const int64_t since = before.unix_nanos != 0 ? before.unix_nanos : profile.start_unix_nanos;
  const double window = since > 0 && now > since ? static_cast<double>(now - since) / 1e9 : 0;
  std::optional<LifetimeAnalysis> analysis;
  if (query.question() != wire::Query::TOTALS) analysis.emplace(*scope, query, sites);
  const bool is_ranked =
      analysis && (query.question() == wire::Query::LEAKS || query.question() == wire::Query::CHURN);
  if (window == 0 && !is_ranked && !sums.groups.empty() &&
      (query.order() == wire::GROWTH || query.order() == wire::RATE)) {
    return fail(
        "this profile does not say how long it ran, so it has no growth or rate; sort by live or alloc");
  }
  const auto compare = [window](const Group& group, Reading::Totals then) {
    if (window == 0) return Ranked{&group};
    return Ranked{&group, (group.live.bytes - then.live) / window,
                  std::max(group.allocated.bytes - then.allocated, 0.0) / window};
  };

  std::vector<Ranked> rows;
  rows.reserve(sums.groups.size());
  for (const Group& group : sums.groups) {
    const auto then = before.rows.find(group.key);
    rows.push_back(compare(group, then == before.rows.end() ? Reading::Totals{} : then->second));
    if (!is_ranked) continue;
    const LifetimeAnalysis::Ranking ranking = analysis->ranking(group.key, group.sample);
    rows.back().rank = ranking.rank;
    rows.back().growth = ranking.growth;
  }
  if (!query.filter().empty()) keep_matches(rows, query, *scope, sites);

  wire::View view;
  view.set_by(query.by());
  view.set_row_count(static_cast<uint32_t>(rows.size()));
  view.set_window_seconds(window);
  *view.mutable_total() = figures_of(compare(sums.total, before.total));
  *view.mutable_summary() = summarize(*scope);
  if (view.summary().has_known_live())
    *view.mutable_summary()->mutable_known_live() = to_figure(sums.known_live);
  add_timeline(*scope, query, view);
  if (analysis) analysis->describe_total(*view.mutable_total());
  if (query.limit() != 0 || !query.share_frames()) keep_first(rows, query);
  for (const Ranked& ranked : rows) {
    wire::Row& row = *view.add_rows() = figures_of(ranked);
    if (analysis) analysis->describe(ranked.group->sample, row);
    if (query.by() == wire::BY_STACK && query.share_frames() && ranked.group->sample->stack != 0) {
      sites.append_frame_numbers(ranked.group->sample->stack, *row.mutable_frame_numbers(),
                                 *view.mutable_frames());
      continue;
    }
    name_row(*ranked.group, query.by(), *scope, sites, row);
    if (query.by() == wire::BY_STACK) sites.append_frames(ranked.group->sample->stack, *row.mutable_stack());
  }
  if (query.by() == wire::BY_PROCESS && !query.has_within()) add_shared_bytes(*scope, view);
  list_unnamed_modules(*profile.symbols, view);
  if (query.share_frames()) {
    for (std::string& name : sites.found_wrappers()) view.add_wrappers(std::move(name));
  }
  return view;
}

}  // namespace allocprof::profile
