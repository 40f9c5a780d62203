// Names the frames of one Python process, from the code objects that its walker announces, and gives its
// pools of small objects their type.
#pragma once

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::python {

std::unique_ptr<Decoder> make_decoder(const DecoderContext& context);

}  // namespace allocprof::runtimes::python
