// Words how a process is observed, and why, for its image's record and for the daemon's log.
#pragma once

#include <string>

#include "daemon/observe/observed.h"

namespace allocprof::observe {

// Fills in the image's Observation.
void report(const Observed& observed, uint64_t now);
// This file of the process has been paused, so its live heap is unknown.
void note_windows(const Observed& observed, size_t file);

// Lines for the daemon's log.
std::string windows_announcement(const process::Image& image);
std::string gate_announcement(const process::Image& image, double pause_millis);

}  // namespace allocprof::observe
