// Runs the full-screen view until its user quits: it reads keys, asks the source on another thread so that
// keys work while the daemon is slow, and redraws.
#pragma once

#include "cli/private_daemon.h"
#include "cli/source.h"
#include "cli/top/terminal.h"

namespace allocprof::cli {

// Fails if the first answer does; later faults are shown on the screen. So is what `daemon` logs, if
// there is a private one.
Result<> run_top_loop(TopModel& model, Source& source, Terminal& terminal, const PrivateDaemon* daemon);

}  // namespace allocprof::cli
