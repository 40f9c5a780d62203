// Names the frames of one Python process, from the code objects that its walker announces, and gives its
// blocks their types.
#pragma once

#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/python/build.h"

namespace allocprof::runtimes::python {

// `loop` is as in ProbePoints.
std::unique_ptr<Decoder> make_decoder(const DecoderContext& context, const Build& build,
                                      std::vector<binary::AddressRange> loop);

}  // namespace allocprof::runtimes::python
