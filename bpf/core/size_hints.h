// What a probe or the gate knows of a block's real size. It travels in the top bits of the alignment.
#pragma once

#define AP_SIZE_IS_GIVEN (1ULL << 63)  // The other bits are the real size, and no alignment.
#define AP_WAS_RESIZED (1ULL << 62)    // From a block that the record does not name.
#define AP_SIZE_HINTS (AP_SIZE_IS_GIVEN | AP_WAS_RESIZED)
