#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_ruby(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
