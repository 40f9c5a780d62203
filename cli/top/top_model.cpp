#include "cli/top/top_model.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/text.h"
#include "cli/notices.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

// Only rows that may soon be seen are asked for. This is several screens, so that scrolling does not wait.
constexpr uint32_t kRowsAhead = 200;
constexpr uint32_t kPaneRows = 12;      // The process pane takes at most a third of the screen.
constexpr int kFarthestStep = 1 << 24;  // Past the end of any list, yet safe to add to a position.
constexpr size_t kMaxInputBytes = 4096;
// Verdicts cost the daemon as much as the rest of an answer, and change slowly.
constexpr int64_t kVerdictNanos = 3'000'000'000;
constexpr size_t kMaxPoints = 3600;  // An hour of refreshes.

void append_utf8(std::string& text, char32_t c) {
  const int more = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
  text += static_cast<char>(more == 0 ? c : (0xff80U >> more) | c >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (c >> (6 * i) & 0x3f));
}

void drop_last_character(std::string& text) {
  while (!text.empty() && (text.back() & 0xc0) == 0x80) text.pop_back();
  if (!text.empty()) text.pop_back();
}

int cycled(int value, int step, int count) { return (value + step + count) % count; }

void extend_trends(TopLevel& level, bool advance) {
  std::unordered_map<uint64_t, std::deque<double>> trends;
  for (const wire::Row& row : level.view->rows()) {
    std::deque<double>& trend = trends[row.key()] = std::move(level.trends[row.key()]);
    if (advance || trend.empty()) trend.push_back(row.live().bytes());
    if (trend.size() > TopLevel::kTrendLength) trend.pop_front();
  }
  level.trends = std::move(trends);
}

// Under a baseline the view's total is a change, which does not belong in the graph.
void extend_timeline(TopLevel& level, bool is_change) {
  const wire::View& view = *level.view;
  if (!view.timeline().empty()) return level.timeline.assign(view.timeline().begin(), view.timeline().end());
  const int64_t now = view.summary().time_unix_nanos();
  if (is_change || (!level.timeline.empty() && now <= level.timeline.back().unix_nanos())) return;
  if (level.timeline.size() >= kMaxPoints) level.timeline.erase(level.timeline.begin());
  wire::View::Point& point = level.timeline.emplace_back();
  point.set_unix_nanos(now);
  point.set_live_bytes(view.total().live().bytes());
  point.set_rss_bytes(view.summary().rss_bytes());
}

// A profile without the ages of its blocks has no shape, and every verdict would be "undecided".
void keep_findings(TopLevel& level, const wire::View& judged) {
  level.judged_unix_nanos = judged.summary().time_unix_nanos();
  level.findings.clear();
  if (!judged.total().has_shape()) return;
  for (const wire::Row& row : judged.rows()) level.findings[row.key()] = row.finding();
}

}  // namespace

TopModel::TopModel(std::string file, const wire::Query& query) : fixed_limit_(query.limit() != 0) {
  state_.file = std::move(file);
  state_.levels.push_back({.query = query});
  if (!fixed_limit_) level().query.set_limit(kRowsAhead);
}

wire::ViewRequest TopModel::next_request() {
  timed_request_ = !std::exchange(changed_, false);
  const TopLevel& list = level();
  const wire::Query& query = list.query;
  wire::ViewRequest request;
  request.set_baseline(state_.baseline);
  (*request.add_queries() = query).set_with_timeline(true);
  const bool is_plain_list =
      query.by() != wire::BY_PROCESS && query.by() != wire::BY_STACK && !query.has_callers();
  asked_processes_ =
      (state_.process_pane && is_plain_list) || (state_.memory_pane && query.by() != wire::BY_PROCESS);
  if (asked_processes_) {
    wire::Query& pane = *request.add_queries() = query;
    pane.set_by(wire::BY_PROCESS);
    pane.set_limit(kPaneRows);
    pane.clear_filter();
    pane.clear_question();
    pane.clear_callers();
  }
  const bool is_due = !timed_request_ || !list.view ||
                      list.view->summary().time_unix_nanos() - list.judged_unix_nanos >= kVerdictNanos;
  asked_verdicts_ = is_due && is_plain_list && query.by() != wire::BY_TYPE &&
                    query.selection().profile() == wire::Selection::HEAP;
  if (asked_verdicts_) (*request.add_queries() = query).set_question(wire::Query::VERDICTS);
  return request;
}

// Among several processes, the root is often a master that only waits, so this takes the one that holds most.
// It keeps to that one while it runs, since each explanation reads a whole heap.
void TopModel::choose_explained() {
  const TopLevel& list = level();
  const wire::Image* image = nullptr;
  if (!state_.memory_pane || !list.view) {
    explained_pid_ = 0;
    return;
  }
  if (const wire::Row* row = list.selected(); row && row->has_process()) {
    image = &row->process();
  } else if (list.processes && list.processes->rows_size() > 0) {
    const auto rank = [this](const wire::Row& one) {
      const wire::Image& process = one.process();
      return std::tuple(process.pid() != 0 && process.end() == wire::Image::RUNNING,
                        process.pid() == explained_pid_, one.live().bytes(), one.allocated().bytes(),
                        process.rss_bytes());
    };
    image = &std::ranges::max_element(list.processes->rows(), {}, rank)->process();
  } else {
    image = &list.view->summary().subject();
  }
  const bool is_idle_master = worker_ != 0 && state_.levels.size() == 1 && state_.baseline == 0 &&
                              list.view->total().live().bytes() == 0;
  const uint32_t pid = is_idle_master ? worker_ : image->pid();
  state_.explained =
      pid == 0 ? "" : fmt::format("{} ({})", is_idle_master ? "its largest worker" : image->comm(), pid);
  if (std::exchange(explained_pid_, pid) != pid) state_.explanation.reset();
}

void TopModel::receive(Result<wire::ViewReply> reply) {
  if (!reply) {
    state_.fault = reply.error();
    return;
  }
  state_.fault.reset();
  if (changed_ || (timed_request_ && state_.paused)) return;
  if (std::exchange(state_.baseline_unix_nanos, reply->baseline_unix_nanos()) != reply->baseline_unix_nanos())
    level().trends.clear();
  TopLevel& list = level();
  // The cursor stays on its row as rows move, unless it is at the top.
  const auto followed =
      list.cursor > 0 && list.selected() ? std::optional(list.selected()->key()) : std::nullopt;
  list.view = std::move(*reply->mutable_views(0));
  list.processes = asked_processes_ ? std::optional(reply->views(1)) : std::nullopt;
  if (asked_verdicts_) keep_findings(list, *reply->views().rbegin());
  if (state_.levels.size() == 1) put_notes_first(state_.notes, *list.view->mutable_summary());
  for (int row = 0; row < list.rows(); ++row) {
    const uint64_t key = list.view->rows(row).key();
    if (key == followed) list.cursor = row;
    if (const auto found = list.findings.find(key); found != list.findings.end())
      *list.view->mutable_rows(row)->mutable_finding() = found->second;
  }
  list.cursor = std::clamp(list.cursor, 0, std::max(list.rows() - 1, 0));
  extend_trends(list, timed_request_);
  extend_timeline(list, state_.baseline != 0);
  choose_explained();
}

void TopModel::add_notice(std::string line) {
  // A server that forks for each request could log without end.
  constexpr size_t kMaxNotices = 100;
  const std::string kind = kind_of_notice(line);
  if (std::ranges::count(state_.notices, kind, kind_of_notice) > 0) return;
  state_.notices.push_front(std::move(line));
  if (state_.notices.size() > kMaxNotices) state_.notices.pop_back();
  state_.has_new_notice = true;
}

void TopModel::press(char32_t key) {
  state_.message.clear();
  state_.has_new_notice = false;
  if (key == kKeyInterrupt) {
    quit_ = true;
  } else if (state_.prompt != TopState::Prompt::kNone) {
    press_in_prompt(key);
  } else if (state_.pane != TopState::Pane::kList) {
    press_in_pane(key);
  } else if (!level().query.has_callers() || !press_in_tree(key)) {
    press_in_list(key);
  }
  if (!changed_) choose_explained();
}

int TopModel::step_for(char32_t key) const {
  if (key == kKeyUp || key == 'k') return -1;
  if (key == kKeyDown || key == 'j') return 1;
  if (key == kKeyPageUp) return -state_.page_rows;
  if (key == kKeyPageDown) return state_.page_rows;
  if (key == kKeyHome) return -kFarthestStep;
  return key == kKeyEnd ? kFarthestStep : 0;
}

void TopModel::press_in_list(char32_t key) {
  const wire::Grouping by = level().query.by();
  switch (key) {
    case 'q':
      quit_ = true;
      return;
    case kKeyEnter:
    case kKeyRight:
      return open_row();
    case kKeyEscape:
    case kKeyBackspace:
    case kKeyLeft:
      return go_back();
    case 'c':
      return open_callers();
    case 't':
      state_.graph = !state_.graph;
      return;
    case 's':
    case 'S':
      return cycle_order(key == 's' ? 1 : -1);
    case 'g':
    case 'G':
      return regroup(static_cast<wire::Grouping>(cycled(by, key == 'g' ? 1 : -1, wire::Grouping_ARRAYSIZE)));
    case kKeyTab:
      return regroup(by == wire::BY_PROCESS ? wire::BY_SITE : wire::BY_PROCESS);
    case 'p':
      state_.process_pane = !state_.process_pane;
      changed_ |= state_.process_pane && !level().processes;
      return;
    case 'm':
      state_.memory_pane = state_.file.empty() && !state_.memory_pane;
      state_.explanation.reset();
      explained_pid_ = 0;
      changed_ |= state_.memory_pane && !level().processes;
      if (!state_.file.empty()) state_.message = "Only a running process's memory can be explained.";
      return;
    case ' ':
      state_.paused = state_.file.empty() && !state_.paused;
      return;
    case 'b':
      if (!state_.file.empty()) {
        state_.message = "This is one moment; 'allocprof diff' compares two.";
        return;
      }
      state_.baseline = state_.baseline == 0 ? ++baselines_ : 0;
      changed_ = true;
      return;
    case '/':
      state_.prompt = TopState::Prompt::kFilter;
      state_.input = level().query.filter();
      return;
    case 'e':
      return ask_for_export();
    case 'w':
      return show(TopState::Pane::kCaveats);
    case '?':
    case 'h':
      return show(TopState::Pane::kHelp);
    default:
      return move_cursor(step_for(key));
  }
}

void TopModel::press_in_pane(char32_t key) {
  if (const int step = step_for(key); step != 0) {
    state_.pane_scroll = std::clamp(state_.pane_scroll + step, 0, kFarthestStep);
  } else {
    state_.pane = TopState::Pane::kList;
  }
}

void TopModel::press_in_prompt(char32_t key) {
  std::string& input = state_.input;
  if (key == kKeyEscape || key == kKeyEraseLine) {
    input.clear();
  } else if (key == kKeyBackspace) {
    drop_last_character(input);
  } else if (key >= ' ' && key < kKeyUp && input.size() < kMaxInputBytes) {
    append_utf8(input, key);
    input = printable(input);
  }
  if (state_.prompt == TopState::Prompt::kFilter && input != level().query.filter()) {
    level().query.set_filter(input);
    level().cursor = 0;
    changed_ = true;
  }
  if (state_.prompt == TopState::Prompt::kExport && key == kKeyEnter && !input.empty()) {
    export_ = Export{input, level().query.selection()};
    state_.message = "Writing " + input;
  }
  if (key == kKeyEnter || key == kKeyEscape) state_.prompt = TopState::Prompt::kNone;
}

void TopModel::move_cursor(int step) {
  TopLevel& list = level();
  if (step == 0 || !list.view) return;
  list.cursor = std::clamp(list.cursor + step, 0, std::max(list.rows() - 1, 0));
  const uint32_t limit = list.query.limit();
  if (!fixed_limit_ && limit < list.view->row_count() && list.cursor + kRowsAhead / 2 > limit) {
    list.query.set_limit(limit + kRowsAhead);
    changed_ = true;
  }
}

void TopModel::cycle_order(int step) {
  wire::Query& query = level().query;
  do {
    query.set_order(static_cast<wire::Order>(cycled(query.order(), step, wire::Order_ARRAYSIZE)));
  } while ((!state_.file.empty() || query.has_callers()) &&
           (query.order() == wire::GROWTH || query.order() == wire::RATE));
  level().cursor = 0;
  changed_ = true;
}

void TopModel::regroup(wire::Grouping by) {
  level().query.set_by(by);
  level().findings.clear();
  level().trends.clear();
  level().cursor = 0;
  changed_ = true;
}

// Returns a level whose query counts only what `row` of the current one does.
TopLevel TopModel::level_within(const wire::Row& row) const {
  const TopLevel& list = state_.levels.back();
  const wire::Grouping by = list.view->by();
  TopLevel opened{.query = list.query};
  opened.query.clear_filter();
  if (!fixed_limit_) opened.query.set_limit(kRowsAhead);
  if (by == wire::BY_PROCESS) {
    opened.title = fmt::format("{} ({})", row.process().comm(), row.process().pid());
    opened.query.mutable_selection()->clear_pids();
    opened.query.mutable_selection()->clear_trees();
    opened.query.mutable_selection()->clear_images();
    opened.query.mutable_selection()->add_images(row.process().id());
  } else {
    opened.title = by == wire::BY_TYPE   ? row.type()
                   : by == wire::BY_FILE ? std::string(base_name(row.site().file()))
                                         : brief_name(row.site().function());
    opened.query.mutable_within()->set_by(by);
    opened.query.mutable_within()->set_key(row.key());
  }
  return opened;
}

void TopModel::open_row() {
  const wire::Row* row = level().selected();
  if (!row) return;
  const wire::Grouping by = level().view->by();
  if (by == wire::BY_STACK) {
    state_.opened_stack = *row;
    return show(TopState::Pane::kStack);
  }
  if (by == wire::BY_PROCESS && !row->has_process()) return;
  TopLevel opened = level_within(*row);
  opened.query.set_by(opened.query.has_within() ? wire::BY_STACK : wire::BY_SITE);
  if (by != wire::BY_PROCESS) opened.query.set_question(wire::Query::SHAPE);
  state_.levels.push_back(std::move(opened));
  changed_ = true;
}

void TopModel::open_callers() {
  const wire::Row* row = level().selected();
  if (!row) return;
  const wire::Grouping by = level().view->by();
  if (by == wire::BY_PROCESS && !row->has_process()) return;
  TopLevel opened = level_within(*row);
  wire::Query& query = opened.query;
  // One stack has no tree, so a list of stacks gives that of all of them.
  if (by == wire::BY_STACK) {
    query = level().query;
    query.clear_filter();
    opened.title = "callers";
  }
  query.set_by(wire::BY_SITE);
  query.clear_question();
  if (query.order() == wire::GROWTH) query.set_order(wire::LIVE);
  if (query.order() == wire::RATE) query.set_order(wire::ALLOC);
  wire::Query::Callers& callers = *query.mutable_callers();
  if (query.has_within() && query.within().by() == wire::BY_SITE) callers.add_opened(query.within().key());
  state_.levels.push_back(std::move(opened));
  changed_ = true;
}

void TopModel::toggle_callers(const wire::Row& row) {
  if (!row.has_callers()) return;
  auto& opened = *level().query.mutable_callers()->mutable_opened();
  if (const auto found = std::find(opened.begin(), opened.end(), row.key()); found != opened.end()) {
    opened.erase(found);
  } else {
    opened.Add(row.key());
  }
  changed_ = true;
}

bool TopModel::press_in_tree(char32_t key) {
  TopLevel& tree = level();
  const wire::Row* row = tree.selected();
  if (key == 'c') {
    go_back();
  } else if (key == 'g' || key == 'G' || key == kKeyTab || key == '/') {
    state_.message = "A tree is not grouped or filtered; Esc goes back to the list.";
  } else if (row && (key == kKeyEnter || (key == '+' && !tree.is_open(*row)) ||
                     ((key == '-' || key == kKeyLeft) && tree.is_open(*row)))) {
    toggle_callers(*row);
  } else if (row && key == kKeyRight) {
    const bool has_child =
        tree.cursor + 1 < tree.rows() && tree.view->rows(tree.cursor + 1).depth() > row->depth();
    if (!tree.is_open(*row))
      toggle_callers(*row);
    else if (has_child)
      move_cursor(1);
  } else if (row && key == kKeyLeft && row->depth() > 0) {
    while (tree.cursor > 0 && tree.selected()->depth() >= row->depth()) --tree.cursor;
  } else {
    return false;
  }
  return true;
}

void TopModel::go_back() {
  if (!level().query.filter().empty()) {
    level().query.clear_filter();
  } else if (state_.levels.size() > 1) {
    state_.levels.pop_back();
    level().trends.clear();
  } else {
    return;
  }
  changed_ = true;
}

void TopModel::show(TopState::Pane pane) {
  state_.pane = pane;
  state_.pane_scroll = 0;
}

void TopModel::ask_for_export() {
  const std::time_t moment = level().view ? level().view->summary().time_unix_nanos() / 1'000'000'000 : 0;
  state_.prompt = TopState::Prompt::kExport;
  state_.input = fmt::format("heap-{:%Y%m%d-%H%M%S}.pb.gz", fmt::localtime(moment));
}

}  // namespace allocprof::cli
