// The diff of two views, which diff.h declares. Rows match by function; most of this file then chooses which
// line to show for a row, since lines may have moved between the two builds.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/text.h"
#include "profile/model/sites.h"
#include "profile/views/diff.h"

namespace allocprof::profile {
namespace {

// A row of either view. The rows that match each other form a list through `next`.
struct SideRow {
  static constexpr size_t kNone = SIZE_MAX;
  const wire::View* view = nullptr;
  const wire::Row* row = nullptr;
  bool is_after = false;
  size_t next = kNone;

  double sign() const { return is_after ? 1 : -1; }
};

struct RowChange {
  uint64_t key = 0;
  size_t first_row = SideRow::kNone;
  Amount live;  // Here `variance` is the square of the error bar.
  Amount allocated;
  bool estimated = false;
  // The difference between two figures is unknown if either is only a lower bound.
  bool is_live_unknown = false;
  bool is_allocated_unknown = false;

  void add(const wire::Row& row, double sign) {
    const auto amount = [sign](const wire::Figure& figure) {
      return Amount{sign * figure.objects(), sign * figure.bytes(),
                    figure.error_bytes() * figure.error_bytes(), sign * figure.waste_bytes()};
    };
    live += amount(row.live());
    allocated += amount(row.allocated());
    estimated |= row.live().estimated() || row.allocated().estimated();
    is_live_unknown |= row.live().lower_bound();
    is_allocated_unknown |= row.allocated().lower_bound();
  }

  // A side that was sampled may have passed over all of a row that it lacks. If the other side was sampled
  // about as finely, the bar that the row has there stands for both.
  void allow_for_absence(const wire::View& lacking, const wire::View& having) {
    estimated |= lacking.total().live().estimated() || lacking.total().allocated().estimated();
    const uint64_t interval = lacking.summary().sample_bytes();
    if (interval / 4 < having.summary().sample_bytes()) return;
    const Amount unseen{.variance = std::pow(error_bar({.interval = static_cast<float>(interval)}), 2)};
    live += unseen;
    allocated += unseen;
  }

  bool is_none() const {
    return !is_live_unknown && !is_allocated_unknown &&
           std::max({std::abs(live.bytes), std::abs(live.objects), std::abs(allocated.bytes),
                     std::abs(allocated.objects)}) < 0.5;
  }

  const Amount& amount_for(wire::Order order) const {
    return order == wire::ALLOC || order == wire::ALLOC_COUNT || order == wire::RATE ? allocated : live;
  }

  // The largest change sorts first. An unknown one counts as none.
  auto rank(wire::Order order) const {
    const bool by_count = order == wire::LIVE_COUNT || order == wire::ALLOC_COUNT;
    const Amount& amount = amount_for(order);
    const bool is_unknown = &amount == &live ? is_live_unknown : is_allocated_unknown;
    const double measure = is_unknown ? 0 : by_count ? amount.objects : amount.bytes;
    return std::tuple(-std::abs(measure), -measure, -std::abs(allocated.bytes), is_none(), key);
  }

  bool may_be_noise(wire::Order order) const {
    const Amount& amount = amount_for(order);
    return amount.variance > 0 && amount.bytes * amount.bytes <= amount.variance;
  }

  void write(wire::Row& row) const {
    for (const auto& [amount, figure] :
         {std::pair{live, row.mutable_live()}, {allocated, row.mutable_allocated()}}) {
      figure->set_objects(amount.objects);
      figure->set_bytes(amount.bytes);
      figure->set_waste_bytes(amount.waste);
      figure->set_error_bytes(std::sqrt(amount.variance));
      figure->set_estimated(estimated);
      figure->clear_lower_bound();
    }
    row.mutable_live()->set_unknown(is_live_unknown);
    row.mutable_allocated()->set_unknown(is_allocated_unknown);
    row.clear_unknown();
    row.clear_shared_bytes();
    row.clear_growth();
    row.clear_rate();
    row.set_key(key);
  }
};

// The row, among those that match, whose names the result shows.
struct ShownRow {
  SideRow side;
  bool with_lines = true;
};

struct LineChange {
  RowChange change;
  SideRow shown;  // Of `after`, if that has the line.
  bool is_in_before = false;
};

const SideRow& largest_row(const std::vector<SideRow>& rows) {
  return *std::ranges::max_element(rows, {}, [](const SideRow& side) {
    return std::tuple(side.is_after, side.row->live().bytes(), side.row->allocated().bytes(),
                      ~side.row->key());
  });
}

// A file may have been renamed, so its name counts only where it tells the rows of one side apart.
bool spans_files(const std::vector<SideRow>& rows) {
  return std::ranges::adjacent_find(rows, [](const SideRow& one, const SideRow& next) {
           return one.is_after == next.is_after && one.row->site().file() != next.row->site().file();
         }) != rows.end();
}

uint64_t key_of_lines(const SideRow& side, bool with_file) {
  const wire::Row& row = *side.row;
  if (side.view->by() != wire::BY_STACK)
    return combine_keys(with_file ? text_key(row.site().file()) : 0,
                        row.site().has_caller() ? row.site().caller().line() : row.site().line());
  uint64_t key = 0;
  for (const uint32_t number : row.frame_numbers())
    key = combine_keys(key, side.view->frames(static_cast<int>(number)).line());
  for (const wire::Frame& frame : row.stack()) key = combine_keys(key, frame.line());
  return key;
}

std::vector<LineChange> changes_by_line(const std::vector<SideRow>& rows) {
  const bool with_file = spans_files(rows);
  std::vector<LineChange> lines;
  absl::flat_hash_map<uint64_t, size_t> places;
  for (const SideRow& side : rows) {
    const uint64_t key = key_of_lines(side, with_file);
    const auto [place, added] = places.try_emplace(key, lines.size());
    if (added) lines.push_back({{key}, side});
    LineChange& line = lines[place->second];
    line.change.add(*side.row, side.sign());
    if (side.is_after) line.shown = side;
    line.is_in_before |= !side.is_after;
  }
  return lines;
}

// Whether a number means one line on both sides. A line that only one side has may have pushed the others
// along, unless they all kept their figures.
bool lines_stayed(const std::vector<LineChange>& lines) {
  bool some_came = false, some_went = false, others_changed = false;
  for (const LineChange& line : lines) {
    some_came |= !line.is_in_before;
    some_went |= !line.shown.is_after;
    others_changed |= line.is_in_before && line.shown.is_after && !line.change.is_none();
  }
  return (!some_came && !some_went) || (some_came != some_went && !others_changed);
}

ShownRow choose_row(const std::vector<SideRow>& rows, wire::Grouping by, wire::Order order) {
  if (rows.size() == 1 || by == wire::BY_PROCESS || by == wire::BY_TYPE) return {largest_row(rows)};
  // With one line on each side, that is the line, wherever it has moved.
  if (rows.size() == 2 && rows[0].is_after != rows[1].is_after) return {largest_row(rows)};
  const std::vector<LineChange> lines = changes_by_line(rows);
  if (!lines_stayed(lines)) return {largest_row(rows), false};
  const LineChange& most = *std::ranges::min_element(
      lines, {}, [order](const LineChange& line) { return line.change.rank(order); });
  return {most.shown, lines.size() == 1 || !most.change.may_be_noise(order)};
}

void clear_lines(wire::Row& row) {
  if (row.has_site()) row.mutable_site()->clear_line();
  if (row.site().has_caller()) row.mutable_site()->mutable_caller()->clear_line();
  for (wire::Frame& frame : *row.mutable_stack()) frame.clear_line();
}

// `frame_keys` is for the frames that the row's view shares.
uint64_t matching_key(const wire::Row& row, wire::Grouping by, const std::vector<uint64_t>& frame_keys) {
  if (by == wire::BY_PROCESS) return text_key(row.process().comm());
  if (by == wire::BY_TYPE) return text_key(row.type());
  if (by == wire::BY_FILE)
    return text_key(base_name(row.site().file().empty() ? row.site().module() : row.site().file()));
  // All the offsets of a module have one stable name, and only their named callers tell them apart.
  if (by != wire::BY_STACK)
    return combine_keys(text_key(stable_name(row.site().function())),
                        text_key(stable_name(row.site().caller().function())));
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

wire::Row row_of(const RowChange& change, const ShownRow& shown) {
  wire::Row row = *shown.side.row;
  change.write(row);
  unshare_frames(*shown.side.view, row);
  if (!shown.with_lines) clear_lines(row);
  if (row.has_site()) row.mutable_site()->set_function(std::string(stable_name(row.site().function())));
  return row;
}

// What is true of both sides is said once.
void join_sentences(const google::protobuf::RepeatedPtrField<std::string>& before,
                    const google::protobuf::RepeatedPtrField<std::string>& after,
                    google::protobuf::RepeatedPtrField<std::string>& both) {
  const std::set<std::string_view> of_before(before.begin(), before.end()),
      of_after(after.begin(), after.end());
  for (const std::string& sentence : before)
    both.Add((of_after.contains(sentence) ? "A and B: " : "A: ") + sentence);
  for (const std::string& sentence : after) {
    if (!of_before.contains(sentence)) both.Add("B: " + sentence);
  }
}

wire::Summary summary_of_both(const wire::Summary& before, const wire::Summary& after) {
  wire::Summary summary = after;
  summary.set_exact(before.exact() && after.exact());
  summary.set_lost_events(std::max(before.lost_events(), after.lost_events()));
  summary.set_sample_bytes(std::max(before.sample_bytes(), after.sample_bytes()));
  summary.set_coverage(std::min(before.coverage(), after.coverage()));
  summary.set_live_heap(std::max(before.live_heap(), after.live_heap()));
  summary.clear_known_live();
  std::set<std::string> unknown(after.unknown_live_allocators().begin(),
                                after.unknown_live_allocators().end());
  unknown.insert(before.unknown_live_allocators().begin(), before.unknown_live_allocators().end());
  summary.mutable_unknown_live_allocators()->Assign(unknown.begin(), unknown.end());
  summary.set_totals_are_lower_bounds(before.totals_are_lower_bounds() || after.totals_are_lower_bounds());
  summary.clear_warnings();
  summary.clear_notes();
  join_sentences(before.warnings(), after.warnings(), *summary.mutable_warnings());
  join_sentences(before.notes(), after.notes(), *summary.mutable_notes());
  return summary;
}

}  // namespace

std::vector<std::string> wrappers_to_agree(const wire::View& view, const wire::View& other) {
  std::set<std::string> missed(other.wrappers().begin(), other.wrappers().end());
  for (const std::string& name : view.wrappers()) missed.erase(name);
  // A function may pass one block on and keep another.
  for (const wire::Row& row : other.rows()) missed.erase(row.site().function());
  const auto is_missed = [&](const wire::Row& row) { return missed.contains(row.site().function()); };
  const bool may_differ =
      view.by() == wire::BY_FILE ? !missed.empty() : std::ranges::any_of(view.rows(), is_missed);
  return may_differ ? std::vector(missed.begin(), missed.end()) : std::vector<std::string>();
}

Result<wire::View> diff(const wire::View& before, const wire::View& after, wire::Order order,
                        uint32_t limit) {
  if (!has_all_its_frames(before) || !has_all_its_frames(after))
    return fail("the daemon's answer is damaged; use allocprof and allocprofd of one release", EPROTO);
  std::vector<RowChange> changes;
  absl::flat_hash_map<uint64_t, size_t> places;
  changes.reserve(after.rows_size());
  places.reserve(after.rows_size());
  std::vector<SideRow> rows;
  rows.reserve(static_cast<size_t>(after.rows_size()) + before.rows_size());
  RowChange total;
  for (const auto& [side, sign] : {std::pair{&after, 1.0}, {&before, -1.0}}) {
    total.add(side->total(), sign);
    std::vector<uint64_t> frame_keys;
    for (const wire::Frame& frame : side->frames())
      frame_keys.push_back(text_key(stable_name(frame.function())));
    for (const wire::Row& row : side->rows()) {
      const uint64_t key = matching_key(row, after.by(), frame_keys);
      const auto [place, added] = places.try_emplace(key, changes.size());
      if (added) changes.push_back({key});
      RowChange& change = changes[place->second];
      rows.push_back({side, &row, sign > 0, std::exchange(change.first_row, rows.size())});
      change.add(row, sign);
    }
  }
  // A side that missed calls may have missed a whole row, so a row that it lacks did not start from zero.
  const bool is_any_side_unknown = before.total().live().unknown() || after.total().live().unknown();
  for (RowChange& change : changes) {
    // The rows of `before` were added last, so they lead the list.
    size_t last = change.first_row;
    while (rows[last].next != SideRow::kNone) last = rows[last].next;
    if (rows[change.first_row].is_after) change.allow_for_absence(before, after);
    if (!rows[last].is_after) change.allow_for_absence(after, before);
    change.is_live_unknown |= is_any_side_unknown;
    change.is_allocated_unknown |= is_any_side_unknown && total.is_allocated_unknown;
  }
  std::erase_if(changes, [](const RowChange& change) { return change.is_none(); });
  std::ranges::sort(changes, {}, [order](const RowChange& change) { return change.rank(order); });

  wire::View view;
  view.set_by(after.by());
  view.set_row_count(static_cast<uint32_t>(changes.size()));
  *view.mutable_summary() = summary_of_both(before.summary(), after.summary());
  total.write(*view.mutable_total());
  if (limit != 0 && limit < changes.size()) changes.resize(limit);
  std::vector<SideRow> merged;
  for (const RowChange& change : changes) {
    merged.clear();
    for (size_t at = change.first_row; at != SideRow::kNone; at = rows[at].next) merged.push_back(rows[at]);
    *view.add_rows() = row_of(change, choose_row(merged, after.by(), order));
  }
  return view;
}

}  // namespace allocprof::profile
