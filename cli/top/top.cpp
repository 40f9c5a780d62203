#include "cli/top/top.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "cli/inspect/unreachable.h"
#include "cli/interrupts.h"
#include "cli/json.h"
#include "cli/leak_report.h"
#include "cli/notices.h"
#include "cli/private_daemon.h"
#include "cli/reports.h"
#include "cli/source.h"
#include "cli/top/top_loop.h"
#include "cli/top/workers.h"

namespace allocprof::cli {
namespace {

constexpr uint32_t kTableRows = 30;
constexpr double kWatchSeconds = 1;         // For growth and rate.
constexpr double kPrivateWatchSeconds = 3;  // A new daemon has seen nothing yet.
constexpr double kLeakWatchSeconds = 30;    // A verdict takes 5 s at least, and a slow leak needs more.

struct TopSource {
  std::unique_ptr<PrivateDaemon> daemon;
  std::unique_ptr<Source> source;
  bool whole_machine = false;
  wire::Selection selection;    // The user's, unless the workers of a master were added to it.
  std::vector<Workers> unseen;  // The workers that `selection` leaves out.
  std::vector<std::string> notes;
};

// Adds the workers of each process that the selection names. A whole tree also has those that start later,
// but under a login server, say, it would probe programs that nobody asked about.
wire::Selection with_workers(const wire::Selection& named) {
  wire::Selection selection = named;
  selection.clear_pids();
  for (const Pid pid : named.pids()) {
    const Workers workers = running_workers(pid);
    if (!workers.pids.empty() && workers.are_all_below && named.pids_size() == 1) {
      selection.add_trees(pid);
    } else {
      selection.add_pids(pid);
      selection.mutable_pids()->Add(workers.pids.begin(), workers.pids.end());
    }
  }
  return selection;
}

void note_unseen_workers(const Options& options, TopSource& top) {
  if (!top.selection.trees().empty()) return;
  const bool is_now = options.file.empty() && options.at.kind() == wire::Moment::NOW;
  for (const Pid master : options.selection.pids()) {
    Workers workers = is_now || top.daemon ? running_workers(master) : profiled_workers(*top.source, master);
    std::erase_if(workers.pids, [&](Pid pid) { return std::ranges::count(top.selection.pids(), pid) > 0; });
    if (workers.pids.empty()) continue;
    const bool need_attach = is_now && !top.daemon && profiled_workers(*top.source, master).pids.empty();
    top.notes.push_back(workers_note(workers, need_attach));
    top.unseen.push_back(std::move(workers));
  }
}

Result<TopSource> start_private(const Options& options) {
  const bool is_full_screen =
      !options.once && !options.json && ::isatty(STDIN_FILENO) && ::isatty(STDOUT_FILENO);
  // A peak is of one process or one tree.
  const bool adds_workers =
      is_full_screen && options.selection.trees().empty() && options.at.kind() == wire::Moment::NOW;
  const wire::Selection selection = adds_workers ? with_workers(options.selection) : options.selection;
  const bool covers_stderr =
      !options.once && !options.json && ::isatty(STDOUT_FILENO) && ::isatty(STDERR_FILENO);
  auto daemon =
      PrivateDaemon::start(options.daemon_arguments, options.capture,
                           covers_stderr ? PrivateDaemon::Stderr::kFullScreen : PrivateDaemon::Stderr::kFree);
  if (!daemon) return fail(daemon.error());
  auto source = Source::of_daemon((*daemon)->socket());
  wire::AttachRequest request;
  request.mutable_targets()->mutable_pids()->MergeFrom(selection.pids());
  request.mutable_targets()->mutable_pids()->MergeFrom(selection.trees());
  // Children are not shown under --pid, so they should not pay for probes.
  request.mutable_targets()->set_no_children(selection.trees().empty());
  *request.mutable_capture() = options.capture;
  // One answer is asked for after that time, and a detach just before would leave nothing live.
  if (options.once || options.json) request.mutable_capture()->clear_duration_seconds();
  if (const auto attached = source->attach(request); !attached)
    return fail((*daemon)->explain(attached.error()));
  source->set_moment(options.moment());
  return TopSource{.daemon = std::move(*daemon), .source = std::move(source), .selection = selection};
}

Result<TopSource> open_for_top(const Options& options) {
  auto source = Source::open(options.file, options.socket, options.moment());
  if (!source) return fail(source.error());
  TopSource top{.source = std::move(*source), .selection = options.selection};
  if (options.file.empty()) {
    const bool names_process = options.selection.pids_size() + options.selection.trees_size() > 0;
    // A status describes every process, which would cost more than the view of one.
    const auto status = names_process ? top.source->ping() : top.source->status();
    if (!status && status.error().code == kNoDaemon && names_process) {
      if (options.at.kind() == wire::Moment::TIME || options.at.kind() == wire::Moment::OOM)
        return fail(status.error());
      if (::geteuid() == 0) return start_private(options);
      return fail(fmt::format("no daemon answers at {}; use sudo, and this starts its own", options.socket));
    }
    if (!status) return fail(status.error());
    top.whole_machine = status->targets().all() && !names_process && options.at.kind() == wire::Moment::NOW;
  }
  if (options.capture.ByteSizeLong() > 0 || !options.daemon_arguments.empty()) {
    return fail(
        "capture flags are for the daemon that 'top --pid' starts when none runs; drop them, or use "
        "'allocprof attach'");
  }
  return top;
}

wire::Query query_from(const Options& options, wire::Grouping by, wire::Order order, uint32_t limit) {
  wire::Query query;
  *query.mutable_selection() = options.selection;
  query.set_by(options.by.value_or(by));
  query.set_order(options.order.value_or(order));
  query.set_limit(options.limit.value_or(limit));
  query.set_filter(options.filter);
  query.set_question(options.question);
  return query;
}

Result<> browse(const Options& options, const TopSource& top, Terminal& terminal) {
  constexpr std::array kMoments{"", "at the peak", "at the OOM kill", "a snapshot"};
  wire::Query query = top.whole_machine ? query_from(options, wire::BY_PROCESS, wire::GROWTH, 0)
                                        : query_from(options, wire::BY_SITE, wire::LIVE, 0);
  *query.mutable_selection() = top.selection;
  TopModel model(options.file.empty() ? kMoments.at(options.at.kind()) : options.file, query);
  model.state().notes = top.notes;
  if (options.file.empty() && !top.unseen.empty()) model.set_worker(largest_process(top.unseen[0].pids));
  return run_top_loop(model, *top.source, terminal, top.daemon.get());
}

// Waits until the time is up or the user interrupts, and meanwhile relays what a private daemon logs.
void watch_for(double seconds, PrivateDaemon* daemon) {
  constexpr std::chrono::milliseconds kRelayInterval{100};
  const Interrupts interrupts;
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - std::chrono::steady_clock::now());
    if (left.count() <= 0 || interrupts.arrives_within(std::min(left, kRelayInterval))) return;
    if (daemon) daemon->relay_log();
  }
}

Result<> print_once(const Options& options, const TopSource& top) {
  wire::Query query = query_from(options, wire::BY_SITE, wire::LIVE, options.json ? 0 : kTableRows);
  // A process that ends while it is watched can be judged all the same.
  if (top.daemon && query.question() != wire::Query::TOTALS) query.mutable_selection()->set_with_ended(true);
  auto view = top.source->view(query);
  const bool is_analysis = query.question() != wire::Query::TOTALS;
  const bool over_time = !is_analysis && options.at.kind() == wire::Moment::NOW &&
                         (query.order() == wire::GROWTH || query.order() == wire::RATE);
  if (view && options.file.empty() && (over_time || top.daemon)) {
    const double seconds = options.capture.has_duration_seconds() ? options.capture.duration_seconds()
                           : is_analysis                          ? kLeakWatchSeconds
                           : top.daemon                           ? kPrivateWatchSeconds
                                                                  : kWatchSeconds;
    if (top.daemon && ::isatty(STDERR_FILENO)) {
      print_quietly({TextLine(
          fmt::format("recording for {} (^C stops sooner, and --duration sets it)", format_seconds(seconds)),
          Style::kDim)});
    }
    watch_for(seconds, top.daemon.get());
    view = top.source->view(query);
  }
  if (!view) return fail(top.daemon ? top.daemon->explain(view.error()) : view.error());
  put_notes_first(top.notes, *view->mutable_summary());
  if (options.unreachable) add_unreachable_shares(*top.source, query, *view);
  if (is_analysis && !options.json)
    return print(leak_report(*view, query.question(), output_width(STDOUT_FILENO)));
  return options.json ? print(view_json(*view, query.order()))
                      : print(view_report(*view, query.order(), output_width(STDOUT_FILENO)));
}

}  // namespace

Result<int> top_command(const Options& options) {
  auto top = open_for_top(options);
  if (!top) return fail(top.error());
  note_unseen_workers(options, *top);
  auto terminal = options.once || options.json ? nullptr : Terminal::open();
  const auto shown = terminal ? browse(options, *top, *terminal) : print_once(options, *top);
  // The screen takes the daemon's notices with it, so they are printed where they stay.
  terminal.reset();
  if (top->daemon && top->daemon->pid() != 0) top->daemon->relay_log();
  if (!shown) return fail(shown.error());
  return 0;
}

}  // namespace allocprof::cli
