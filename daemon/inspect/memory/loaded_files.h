// Finds where a process's program and libraries lie. Their segments, not the list of mappings, say where
// their globals end: the kernel merges a library's zero-filled data with whatever anonymous memory follows
// it.
#pragma once

#include "daemon/inspect/memory/memory_source.h"

namespace allocprof::inspect {

std::vector<LoadedFile> find_loaded_files(Pid pid, const std::vector<process::Area>& areas);

}  // namespace allocprof::inspect
