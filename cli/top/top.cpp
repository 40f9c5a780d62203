#include "cli/top/top.h"

#include <fmt/core.h>

#include "base/units.h"
#include "cli/interrupts.h"
#include "cli/json.h"
#include "cli/leak_report.h"
#include "cli/private_daemon.h"
#include "cli/reports.h"
#include "cli/source.h"
#include "cli/top/top_loop.h"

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
};

Result<TopSource> start_private(const Options& options) {
  const bool covers_stderr =
      !options.once && !options.json && ::isatty(STDOUT_FILENO) && ::isatty(STDERR_FILENO);
  auto daemon =
      PrivateDaemon::start(options.daemon_arguments, options.capture,
                           covers_stderr ? PrivateDaemon::Stderr::kFullScreen : PrivateDaemon::Stderr::kFree);
  if (!daemon) return fail(daemon.error());
  auto source = Source::of_daemon((*daemon)->socket());
  wire::AttachRequest request;
  request.mutable_targets()->mutable_pids()->MergeFrom(options.selection.pids());
  request.mutable_targets()->mutable_pids()->MergeFrom(options.selection.trees());
  // Children are not shown under --pid, so they should not pay for probes.
  request.mutable_targets()->set_no_children(options.selection.trees().empty());
  *request.mutable_capture() = options.capture;
  // One answer is asked for after that time, and a detach just before would leave nothing live.
  if (options.once || options.json) request.mutable_capture()->clear_duration_seconds();
  if (const auto attached = source->attach(request); !attached)
    return fail((*daemon)->explain(attached.error()));
  source->set_moment(options.moment());
  return TopSource{std::move(*daemon), std::move(source)};
}

Result<TopSource> open_for_top(const Options& options) {
  auto source = Source::open(options.file, options.socket, options.moment());
  if (!source) return fail(source.error());
  TopSource top{.source = std::move(*source)};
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
  TopModel model(options.file.empty() ? kMoments.at(options.at.kind()) : options.file,
                 top.whole_machine ? query_from(options, wire::BY_PROCESS, wire::GROWTH, 0)
                                   : query_from(options, wire::BY_SITE, wire::LIVE, 0));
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
  if (is_analysis && !options.json)
    return print(leak_report(*view, query.question(), output_width(STDOUT_FILENO)));
  return options.json ? print(view_json(*view, query.order()))
                      : print(view_report(*view, query.order(), output_width(STDOUT_FILENO)));
}

}  // namespace

Result<int> top_command(const Options& options) {
  const auto top = open_for_top(options);
  if (!top) return fail(top.error());
  auto terminal = options.once || options.json ? nullptr : Terminal::open();
  const auto shown = terminal ? browse(options, *top, *terminal) : print_once(options, *top);
  // The screen takes the daemon's notices with it, so they are printed where they stay.
  terminal.reset();
  if (top->daemon && top->daemon->pid() != 0) top->daemon->relay_log();
  if (!shown) return fail(shown.error());
  return 0;
}

}  // namespace allocprof::cli
