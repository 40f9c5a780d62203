#include "cli/run/run.h"

#include <fmt/format.h>

#include <cstring>

#include "base/text.h"
#include "base/units.h"
#include "cli/invoker.h"
#include "cli/reports.h"
#include "cli/run/launcher.h"
#include "cli/run/python_command.h"
#include "cli/source.h"
#include "profile/formats/exports.h"

namespace allocprof::cli {
namespace {

constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

// A capture may have taken hours, so a failure to save it gets a second try elsewhere.
Result<> save_capture(Source& source, OutputFile& output) {
  wire::ExportRequest request;
  request.mutable_selection()->set_with_ended(true);
  request.set_format(profile::format_for(output.path()));
  const auto file = source.export_file(request);
  if (!file) return fail(file.error());
  auto saved = output.commit(file->contents());
  if (saved) return saved;
  std::string spare = fmt::format("/var/tmp/allocprof-XXXXXX-{}", base_name(output.path()));
  const Fd reserved(::mkstemps(spare.data(), static_cast<int>(base_name(output.path()).size() + 1)));
  if (!reserved) return saved;
  if (auto other = create_output(spare); other && other->commit(file->contents())) {
    return fail(fmt::format("{}. The profile is in {} instead", saved.error().message, spare));
  }
  ::unlink(spare.c_str());
  return saved;
}

Result<wire::ViewReply> final_views(Source& source) {
  wire::ViewRequest request;
  for (const auto& [by, order] : {std::pair{wire::BY_SITE, wire::ALLOC},
                                  {wire::BY_SITE, wire::LIVE},
                                  {wire::BY_PROCESS, wire::ALLOC}}) {
    wire::Query& query = *request.add_queries();
    query.mutable_selection()->set_with_ended(true);
    query.set_by(by);
    query.set_order(order);
    query.set_limit(5);
  }
  return source.views(request);
}

// The sites and the processes that held most at the peak.
Result<wire::ViewReply> peak_views(Source& source) {
  wire::Moment peak;
  peak.set_kind(wire::Moment::PEAK);
  source.set_moment(peak);
  wire::ViewRequest request;
  for (const wire::Grouping by : {wire::BY_SITE, wire::BY_PROCESS}) {
    wire::Query& query = *request.add_queries();
    query.set_by(by);
    query.set_limit(3);
  }
  return source.views(request);
}

std::string ending(const Launcher::Outcome& outcome) {
  std::string text = outcome.signal != 0 ? fmt::format("was ended by signal {} ({})", outcome.signal,
                                                       ::strsignal(outcome.signal))
                                         : fmt::format("exited with status {}", outcome.exit_status);
  if (outcome.still_running > 0)
    text += fmt::format(", leaving {} running", count_of(outcome.still_running, "process", "processes"));
  return text;
}

void say(std::string_view text) { print_quietly({TextLine("allocprof: " + printable(text))}); }

}  // namespace

Result<int> run_command(const Options& options) {
  std::optional<OutputFile> output;
  if (!options.output.empty()) {
    auto file = create_output(options.output);
    if (!file) return fail(file.error());
    output = std::move(*file);
  }
  Launcher launcher;
  const auto started = PrivateDaemon::start(options.daemon_arguments, options.capture);
  if (!started) return fail(started.error());
  PrivateDaemon& daemon = **started;
  const auto pid = launcher.prepare(options.command);
  if (!pid) return fail(pid.error());

  wire::AttachRequest request;
  request.mutable_targets()->add_pids(*pid);
  *request.mutable_capture() = options.capture;
  if (!options.capture.has_fast() && names_python(options.command)) request.mutable_capture()->set_fast(true);
  request.set_launch(true);
  const auto attached = Source::of_daemon(daemon.socket())->attach(request);
  if (!attached) return fail(daemon.explain(attached.error()));
  for (const std::string& warning : attached->warnings()) say("warning: " + warning);

  const auto start = std::chrono::steady_clock::now();
  if (const auto released = launcher.release(attached->preload()); !released) {
    say(released.error().message);
    return released.error().code == ENOENT ? kExitNotFound : kExitCannotRun;
  }
  const Launcher::Outcome outcome = launcher.wait(daemon);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const auto source = Source::of_daemon(daemon.socket());
  const Result<> saved = output ? save_capture(*source, *output) : Result<>();
  const auto views = final_views(*source);
  if (views) {
    daemon.relay_log();
    say(fmt::format("{} {} after {}", base_name(options.command[0]), ending(outcome),
                    format_seconds(elapsed.count())));
    const int width = output_width(STDERR_FILENO);
    const auto peak = peak_views(*source);
    print_quietly(run_report(views->views(0), views->views(1), views->views(2), width,
                             peak ? peak_lines(peak->views(0), peak->views(1), width) : TextLines()));
  }
  if (!saved || !views) {
    say(daemon.explain(saved ? views.error() : saved.error()).message);
    return outcome.exit_status != 0 ? outcome.exit_status : 1;
  }
  if (output && output->path() != "-") {
    const bool browsable = profile::format_for(output->path()) == wire::ExportRequest::PPROF;
    say(fmt::format(fmt::runtime(browsable ? "wrote {0}; browse it with 'allocprof top {0}'" : "wrote {0}"),
                    output->path()));
  }
  return outcome.exit_status;
}

}  // namespace allocprof::cli
