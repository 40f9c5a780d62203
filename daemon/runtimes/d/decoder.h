// Gives D's blocks their types. The probe sends only the address of a TypeInfo, which is read here from the
// process's files; where there is none, the call that asked for the block may tell.
#pragma once

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::d {

// The functions of the runtime whose calls tell what a block is for.
std::vector<std::string_view> hinting_functions();

// Takes the runtime's symbols for the hinting functions.
decltype(Collector::make_decoder) decoder_factory(std::vector<binary::Symbol> hinting);

}  // namespace allocprof::runtimes::d
