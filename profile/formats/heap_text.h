// Reads the text heap profiles that came before pprof's protobuf: those of gperftools, and Go's under
// ?debug=1. They are converted to pprof, so that one reader serves both.
//
//   heap profile: 13: 1595680 [47: 25845965] @ heap/1048576     live and [allocated] blocks and bytes
//   1: 524288 [3: 1572864] @ 0x420cef 0x422151                  the same for one stack, before scaling
//   #  0x422150  main.grow+0x30  /src/main.go:12                Go alone names the frames
//   MAPPED_LIBRARIES:                                           gperftools alone lists the modules
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace allocprof::profile {

bool is_heap_text(std::string_view bytes);
// Returns the profile serialized, and scaled for sampling as `go tool pprof` scales it.
Result<std::string> heap_text_as_pprof(std::string_view text);

}  // namespace allocprof::profile
