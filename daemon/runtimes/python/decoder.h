// Names the frames of one Python process.
#pragma once

#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::python {

std::unique_ptr<Decoder> make_decoder(const DecoderContext& context);

}  // namespace allocprof::runtimes::python
