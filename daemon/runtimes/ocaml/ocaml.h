// OCaml 4.13: ocamlrun, bytecode linked with -custom, and native programs.
#pragma once

#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

void recognise_ocaml(const binary::ElfFile& file, Findings& findings);

}  // namespace allocprof::runtimes
