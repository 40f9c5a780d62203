// Heaps that no runtime covers. Naming them keeps a profile without them from passing for complete.
#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_uncovered(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
