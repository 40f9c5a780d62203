#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "proto/diff.h"
#include "proto/sites.h"

namespace allocprof::proto {
namespace {

struct RowChange {
  const wire::View* view = nullptr;
  const wire::Row* shown = nullptr;
  uint64_t key = 0;
  Amount live;  // Here `variance` is the square of the error bar.
  Amount allocated;
  bool estimated = false;

  void add(const wire::Row& row, double sign) {
    const auto amount = [sign](const wire::Figure& figure) {
      return Amount{sign * figure.objects(), sign * figure.bytes(),
                    figure.error_bytes() * figure.error_bytes(), sign * figure.waste_bytes()};
    };
    live += amount(row.live());
    allocated += amount(row.allocated());
    estimated |= row.live().estimated() || row.allocated().estimated();
  }

  bool is_none() const {
    return std::max({std::abs(live.bytes), std::abs(live.objects), std::abs(allocated.bytes),
                     std::abs(allocated.objects)}) < 0.5;
  }

  void write(wire::Row& row) const {
    for (const auto& [amount, figure] :
         {std::pair{live, row.mutable_live()}, {allocated, row.mutable_allocated()}}) {
      figure->set_objects(amount.objects);
      figure->set_bytes(amount.bytes);
      figure->set_waste_bytes(amount.waste);
      figure->set_error_bytes(std::sqrt(amount.variance));
      figure->set_estimated(estimated);
    }
    row.clear_unknown();
    row.clear_shared_bytes();
    row.clear_growth();
    row.clear_rate();
    row.set_key(key);
  }
};

// Of the rows that one change stands for, the largest gives it its lines.
bool is_larger(const wire::Row& row, const wire::Row& other) {
  return std::tuple(row.live().bytes(), row.allocated().bytes(), other.key()) >
         std::tuple(other.live().bytes(), other.allocated().bytes(), row.key());
}

// `frame_keys` is for the frames that the row's view shares.
uint64_t matching_key(const wire::Row& row, wire::Grouping by, const std::vector<uint64_t>& frame_keys) {
  if (by == wire::BY_PROCESS) return text_key(row.process().comm());
  if (by == wire::BY_TYPE) return text_key(row.type());
  if (by == wire::BY_FILE)
    return text_key(base_name(row.site().file().empty() ? row.site().module() : row.site().file()));
  if (by != wire::BY_STACK) return text_key(stable_name(row.site().function()));
  uint64_t key = 0;
  for (const uint32_t number : row.frame_numbers()) key = combine_keys(key, frame_keys[number]);
  for (const wire::Frame& frame : row.stack())
    key = combine_keys(key, text_key(stable_name(frame.function())));
  return key;
}

bool has_all_its_frames(const wire::View& view) {
  const auto is_listed = [&](uint32_t number) { return number < static_cast<uint32_t>(view.frames_size()); };
  return std::ranges::all_of(
      view.rows(), [&](const wire::Row& row) { return std::ranges::all_of(row.frame_numbers(), is_listed); });
}

void unshare_frames(const wire::View& view, wire::Row& row) {
  for (const uint32_t number : row.frame_numbers()) {
    const wire::Frame& frame = *row.add_stack() = view.frames(static_cast<int>(number));
    if (!row.has_site() && !frame.wrapper()) *row.mutable_site() = frame;
  }
  row.clear_frame_numbers();
}

wire::Summary summary_of_both(const wire::Summary& before, const wire::Summary& after) {
  wire::Summary summary = after;
  summary.set_exact(before.exact() && after.exact());
  summary.set_lost_events(std::max(before.lost_events(), after.lost_events()));
  summary.set_sample_bytes(std::max(before.sample_bytes(), after.sample_bytes()));
  summary.set_coverage(std::min(before.coverage(), after.coverage()));
  summary.clear_warnings();
  summary.clear_notes();
  for (const auto& [side, part] : {std::pair{"A: ", &before}, {"B: ", &after}}) {
    for (const std::string& warning : part->warnings()) summary.add_warnings(side + warning);
    for (const std::string& note : part->notes()) summary.add_notes(side + note);
  }
  return summary;
}

}  // namespace

Result<wire::View> diff(const wire::View& before, const wire::View& after, wire::Order order,
                        uint32_t limit) {
  if (!has_all_its_frames(before) || !has_all_its_frames(after))
    return fail("the daemon's answer is damaged; use allocprof and allocprofd of one release", EPROTO);
  std::vector<RowChange> changes;
  absl::flat_hash_map<uint64_t, size_t> places;
  changes.reserve(after.rows_size());
  places.reserve(after.rows_size());
  RowChange total;
  for (const auto& [side, sign] : {std::pair{&after, 1.0}, {&before, -1.0}}) {
    total.add(side->total(), sign);
    std::vector<uint64_t> frame_keys;
    for (const wire::Frame& frame : side->frames())
      frame_keys.push_back(text_key(stable_name(frame.function())));
    for (const wire::Row& row : side->rows()) {
      const uint64_t key = matching_key(row, after.by(), frame_keys);
      const auto [place, added] = places.try_emplace(key, changes.size());
      if (added) changes.push_back({side, &row, key});
      RowChange& change = changes[place->second];
      if (change.view == side && is_larger(row, *change.shown)) change.shown = &row;
      change.add(row, sign);
    }
  }
  std::erase_if(changes, [](const RowChange& change) { return change.is_none(); });
  const bool by_allocated = order == wire::ALLOC || order == wire::ALLOC_COUNT || order == wire::RATE;
  const bool by_count = order == wire::LIVE_COUNT || order == wire::ALLOC_COUNT;
  std::ranges::sort(changes, {}, [&](const RowChange& change) {
    const Amount& amount = by_allocated ? change.allocated : change.live;
    const double measure = by_count ? amount.objects : amount.bytes;
    return std::tuple(-std::abs(measure), -measure, -std::abs(change.allocated.bytes), change.key);
  });

  wire::View view;
  view.set_by(after.by());
  view.set_row_count(static_cast<uint32_t>(changes.size()));
  *view.mutable_summary() = summary_of_both(before.summary(), after.summary());
  total.write(*view.mutable_total());
  if (limit != 0 && limit < changes.size()) changes.resize(limit);
  for (const RowChange& change : changes) {
    wire::Row& row = *view.add_rows() = *change.shown;
    change.write(row);
    unshare_frames(*change.view, row);
    if (row.has_site()) row.mutable_site()->set_function(std::string(stable_name(row.site().function())));
  }
  return view;
}

}  // namespace allocprof::proto
