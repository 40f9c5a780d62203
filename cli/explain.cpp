// `allocprof explain`, which asks the running daemon or else starts a private one.
#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/explain_report.h"
#include "cli/interrupts.h"
#include "cli/json.h"
#include "cli/private_daemon.h"
#include "cli/source.h"

namespace allocprof::cli {
namespace {

// Without --duration there is no time to see the process allocate, so it is not probed at all.
Result<wire::Explanation> explain_privately(const Options& options, uint32_t pid) {
  // `explain` is for looking at a process's memory, so it adds none of its own unless it is given --fast.
  wire::CaptureSettings capture = options.capture;
  if (!capture.has_fast()) capture.set_fast(false);
  const auto daemon = PrivateDaemon::start(options.daemon_arguments, capture);
  if (!daemon) return fail(daemon.error());
  const auto source = Source::of_daemon((*daemon)->socket());
  if (options.capture.has_duration_seconds()) {
    wire::AttachRequest request;
    request.mutable_targets()->add_pids(pid);
    request.mutable_targets()->set_no_children(true);
    *request.mutable_capture() = capture;
    request.mutable_capture()->clear_duration_seconds();  // It must still be a target when we ask.
    if (const auto attached = source->attach(request); !attached)
      return fail((*daemon)->explain(attached.error()));
    const auto milliseconds = static_cast<int64_t>(options.capture.duration_seconds() * 1000);
    Interrupts().arrives_within(std::chrono::milliseconds(milliseconds));
  }
  auto explanation =
      source->explain(pid).map_error([&](const Error& error) { return (*daemon)->explain(error); });
  if ((*daemon)->pid() != 0) (*daemon)->relay_log();
  return explanation;
}

}  // namespace

Result<int> explain_command(const Options& options) {
  const uint32_t pid = options.selection.pids(0);
  const auto source = Source::of_daemon(options.socket);
  const auto status = source->status();
  if (!status && status.error().code != kNoDaemon) return fail(status.error());
  if (!status && ::geteuid() != 0)
    return fail(fmt::format("no daemon answers at {}; use sudo, and this starts its own", options.socket));
  if (status && (options.capture.ByteSizeLong() > 0 || !options.daemon_arguments.empty())) {
    return fail(
        "capture flags are for the daemon that 'explain' starts when none runs; drop them, or use 'allocprof "
        "attach'");
  }
  const auto explanation = status ? source->explain(pid) : explain_privately(options, pid);
  if (!explanation) return fail(explanation.error());
  const auto printed = options.json ? print(explanation_json(*explanation))
                                    : print(explanation_report(*explanation, output_width(STDOUT_FILENO)));
  return printed.map([] { return 0; });
}

}  // namespace allocprof::cli
