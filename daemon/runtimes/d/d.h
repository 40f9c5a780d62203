// D's garbage collector, as LDC and GDC build it.
#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_d(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
