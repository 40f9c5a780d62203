// `allocprof explain`, which asks the daemon that profiles the process, or else reads the process itself.
#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/explain_report.h"
#include "cli/inspect/profiling_daemon.h"
#include "cli/interrupts.h"
#include "cli/json.h"
#include "cli/private_daemon.h"
#include "cli/source.h"
#include "daemon/inspect/explain.h"

namespace allocprof::cli {
namespace {

Result<wire::Explanation> explain_after_recording(const Options& options, uint32_t pid) {
  if (::geteuid() != 0) return fail("recording for --duration needs root; use sudo, or leave it out");
  // `explain` is for looking at a process's memory, so it adds none of its own unless it is given --fast.
  wire::CaptureSettings capture = options.capture;
  if (!capture.has_fast()) capture.set_fast(false);
  const auto daemon = PrivateDaemon::start(options.daemon_arguments, capture);
  if (!daemon) return fail(daemon.error());
  const auto source = Source::of_daemon((*daemon)->socket());
  wire::AttachRequest request;
  request.mutable_targets()->add_pids(pid);
  request.mutable_targets()->set_no_children(true);
  *request.mutable_capture() = capture;
  request.mutable_capture()->clear_duration_seconds();  // It must still be a target when we ask.
  if (const auto attached = source->attach(request); !attached)
    return fail((*daemon)->explain(attached.error()));
  const auto milliseconds = static_cast<int64_t>(options.capture.duration_seconds() * 1000);
  Interrupts().arrives_within(std::chrono::milliseconds(milliseconds));
  auto explanation =
      source->explain(pid).map_error([&](const Error& error) { return (*daemon)->explain(error); });
  if ((*daemon)->pid() != 0) (*daemon)->relay_log();
  return explanation;
}

Result<wire::Explanation> find_explanation(const Options& options, uint32_t pid) {
  const auto profiling = find_profiling_daemon(options.socket, pid);
  const auto usual = Source::of_daemon(options.socket);
  if ((options.capture.ByteSizeLong() > 0 || !options.daemon_arguments.empty()) &&
      (profiling || usual->ping())) {
    return fail(
        "capture flags are for the daemon that 'explain' starts when none runs; drop them, or use 'allocprof "
        "attach'");
  }
  if (profiling) return profiling->explain(pid);
  // Without --duration there is no time to see the process allocate, so no daemon is needed.
  if (options.capture.has_duration_seconds()) return explain_after_recording(options, pid);
  auto explanation = inspect::explain(pid);
  // A daemon also answers viewers, who may not read the process themselves.
  return explanation || !usual->ping() ? explanation : usual->explain(pid);
}

}  // namespace

Result<int> explain_command(const Options& options) {
  const auto explanation = find_explanation(options, options.selection.pids(0));
  if (!explanation) return fail(explanation.error());
  const auto printed = options.json ? print(explanation_json(*explanation))
                                    : print(explanation_report(*explanation, output_width(STDOUT_FILENO)));
  return printed.map([] { return 0; });
}

}  // namespace allocprof::cli
