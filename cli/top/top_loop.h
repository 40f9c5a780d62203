// Runs the full-screen view until its user quits.
#pragma once

#include "cli/source.h"
#include "cli/top/terminal.h"

namespace allocprof::cli {

// Fails if the first answer does; later faults are shown on the screen.
Result<> run_top_loop(TopModel& model, Source& source, Terminal& terminal);

}  // namespace allocprof::cli
