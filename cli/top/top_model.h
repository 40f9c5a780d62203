// The state of the full-screen view, what keys do to it, and what it asks the daemon next. It has no terminal
// and no I/O, so tests can press keys and hand it answers.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/result.h"
#include "proto/requests.pb.h"

namespace allocprof::cli {

// Keys are characters, or one of these.
enum Key : char32_t {
  kKeyInterrupt = 3,
  kKeyTab = '\t',
  kKeyEnter = '\n',
  kKeyEraseLine = 21,
  kKeyEscape = 27,
  kKeyBackspace = 127,
  kKeyUp = 0x110000,
  kKeyDown,
  kKeyLeft,
  kKeyRight,
  kKeyPageUp,
  kKeyPageDown,
  kKeyHome,
  kKeyEnd,
};

// A list on the screen. Opening a row puts another on top.
struct TopLevel {
  static constexpr size_t kTrendLength = 10;

  wire::Query query;
  std::string title;
  std::optional<wire::View> view;
  std::optional<wire::View> processes;
  std::unordered_map<uint64_t, std::deque<double>> trends;  // Live bytes by row key, oldest first.
  std::unordered_map<uint64_t, wire::Finding> findings;     // By row key. They are asked for less often.
  int64_t judged_unix_nanos = 0;
  std::vector<wire::View::Point> timeline;  // The source's, or else the totals of this level's refreshes.
  int cursor = 0;
  int scroll = 0;

  int rows() const { return view ? view->rows_size() : 0; }
  const wire::Row* selected() const { return cursor < rows() ? &view->rows(cursor) : nullptr; }
  bool is_open(const wire::Row& row) const {
    return std::ranges::count(query.callers().opened(), row.key()) > 0;
  }
};

struct TopState {
  enum class Pane { kList, kHelp, kCaveats, kStack };
  enum class Prompt { kNone, kFilter, kExport };

  std::string file;  // Empty for a daemon.
  std::vector<TopLevel> levels;
  Pane pane = Pane::kList;
  int pane_scroll = 0;
  wire::Row opened_stack;
  Prompt prompt = Prompt::kNone;
  std::string input;
  std::string message;              // Until the next key.
  std::deque<std::string> notices;  // What a private daemon has logged, newest first.
  std::vector<std::string> notes;   // What the client adds to those of the first level's view.
  bool has_new_notice = false;      // The newest is shown above the list until the next key.
  std::optional<Error> fault;       // Why the last refresh failed.
  uint32_t baseline = 0;            // Above 0, figures are changes since it was marked.
  int64_t baseline_unix_nanos = 0;
  bool paused = false;
  bool process_pane = true;
  bool graph = true;
  bool memory_pane = false;
  std::string explained;                                 // The process that the memory pane is about.
  std::optional<Result<wire::Explanation>> explanation;  // None until it has come.
  int page_rows = 10;                                    // How far Page Down goes; drawing sets it.
};

class TopModel {
 public:
  struct Export {
    std::string path;
    wire::Selection selection;
  };

  // A `query.limit` of 0 lets the list grow as it is scrolled.
  TopModel(std::string file, const wire::Query& query);

  void press(char32_t key);
  bool has_quit() const { return quit_; }

  // Whether a key has changed what to ask since `next_request`.
  bool needs_answer() const { return changed_; }
  bool refreshes() const { return state_.file.empty() && !state_.paused; }
  wire::ViewRequest next_request();
  // The answer to the last request.
  void receive(Result<wire::ViewReply> reply);
  void add_notice(std::string line);
  std::optional<Export> take_export() { return std::exchange(export_, std::nullopt); }

  // The process that the memory pane is about; 0 if it is hidden, or there is no one process.
  uint32_t explained_pid() const { return explained_pid_; }
  // Has the memory pane explain this worker, if the view is only of a master that has allocated nothing.
  void set_worker(uint32_t pid) { worker_ = pid; }

  TopState& state() { return state_; }

 private:
  TopLevel& level() { return state_.levels.back(); }
  void press_in_list(char32_t key);
  // Returns false for a key that means the same as in any other list.
  bool press_in_tree(char32_t key);
  void press_in_pane(char32_t key);
  void press_in_prompt(char32_t key);
  int step_for(char32_t key) const;
  void move_cursor(int step);
  void cycle_order(int step);
  void regroup(wire::Grouping by);
  TopLevel level_within(const wire::Row& row) const;
  void open_row();
  void open_callers();
  void toggle_callers(const wire::Row& row);
  void choose_explained();
  void go_back();
  void show(TopState::Pane pane);
  void ask_for_export();

  TopState state_;
  std::optional<Export> export_;
  uint32_t baselines_ = 0;
  uint32_t explained_pid_ = 0;
  uint32_t worker_ = 0;
  bool asked_processes_ = false;  // These two say which queries follow the first in the last request.
  bool asked_verdicts_ = false;
  bool fixed_limit_ = false;
  bool changed_ = true;
  bool timed_request_ = false;  // The clock caused the last request, not a key.
  bool quit_ = false;
};

}  // namespace allocprof::cli
