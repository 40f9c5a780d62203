// Gives D's allocations their types.
#pragma once

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::d {

// The functions of the runtime whose calls tell what a block is for.
std::vector<std::string_view> telling_functions();

// Takes the runtime's symbols for those.
decltype(Collector::make_decoder) decoder_maker(std::vector<binary::Symbol> telling);

}  // namespace allocprof::runtimes::d
