#include "cli/top/top_model.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/text.h"
#include "cli/wording.h"

namespace allocprof::cli {
namespace {

// Only rows that may soon be seen are asked for. This is several screens, so that scrolling does not wait.
constexpr uint32_t kRowsAhead = 200;
constexpr uint32_t kPaneRows = 12;      // The process pane takes at most a third of the screen.
constexpr int kFarthestStep = 1 << 24;  // Past the end of any list, yet safe to add to a position.
constexpr size_t kMaxInputBytes = 4096;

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

}  // namespace

TopModel::TopModel(std::string file, const wire::Query& query) : fixed_limit_(query.limit() != 0) {
  state_.file = std::move(file);
  state_.levels.push_back({.query = query});
  if (!fixed_limit_) level().query.set_limit(kRowsAhead);
}

wire::ViewRequest TopModel::next_request() {
  timed_request_ = !std::exchange(changed_, false);
  wire::ViewRequest request;
  request.set_baseline(state_.baseline);
  const wire::Query& query = *request.add_queries() = level().query;
  if (state_.process_pane && query.by() != wire::BY_PROCESS && query.by() != wire::BY_STACK) {
    wire::Query& pane = *request.add_queries() = query;
    pane.set_by(wire::BY_PROCESS);
    pane.set_limit(kPaneRows);
    pane.clear_filter();
    pane.clear_question();
  }
  return request;
}

uint32_t TopModel::explained_pid() const {
  const TopLevel& list = state_.levels.back();
  if (!state_.memory_pane || !list.view) return 0;
  const wire::Row* row = list.selected();
  return row && row->has_process() ? row->process().pid() : list.view->summary().subject().pid();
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
  list.processes = reply->views_size() > 1 ? std::optional(reply->views(1)) : std::nullopt;
  for (int row = 0; row < list.rows(); ++row) {
    if (list.view->rows(row).key() == followed) list.cursor = row;
  }
  list.cursor = std::clamp(list.cursor, 0, std::max(list.rows() - 1, 0));
  extend_trends(list, timed_request_);
}

void TopModel::add_notice(std::string line) {
  // A server that forks for each request could log without end.
  constexpr size_t kMaxNotices = 100;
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
  } else {
    press_in_list(key);
  }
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
  } while (!state_.file.empty() && (query.order() == wire::GROWTH || query.order() == wire::RATE));
  level().cursor = 0;
  changed_ = true;
}

void TopModel::regroup(wire::Grouping by) {
  level().query.set_by(by);
  level().trends.clear();
  level().cursor = 0;
  changed_ = true;
}

void TopModel::open_row() {
  const wire::Row* row = level().selected();
  if (!row) return;
  const wire::Grouping by = level().view->by();
  if (by == wire::BY_STACK) {
    state_.opened_stack = *row;
    return show(TopState::Pane::kStack);
  }
  TopLevel opened{.query = level().query};
  opened.query.clear_filter();
  if (!fixed_limit_) opened.query.set_limit(kRowsAhead);
  if (by == wire::BY_PROCESS) {
    if (!row->has_process()) return;
    opened.title = fmt::format("{} ({})", row->process().comm(), row->process().pid());
    opened.query.mutable_selection()->clear_pids();
    opened.query.mutable_selection()->clear_trees();
    opened.query.mutable_selection()->clear_images();
    opened.query.mutable_selection()->add_images(row->process().id());
    opened.query.set_by(opened.query.has_within() ? wire::BY_STACK : wire::BY_SITE);
  } else {
    opened.title = by == wire::BY_TYPE   ? row->type()
                   : by == wire::BY_FILE ? std::string(base_name(row->site().file()))
                                         : brief_name(row->site().function());
    opened.query.set_question(wire::Query::SHAPE);
    opened.query.mutable_within()->set_by(by);
    opened.query.mutable_within()->set_key(row->key());
    opened.query.set_by(wire::BY_STACK);
  }
  state_.levels.push_back(std::move(opened));
  changed_ = true;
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
