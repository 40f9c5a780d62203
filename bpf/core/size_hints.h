// Flags by which a probe or the gate says what it knows of a block's real size. They travel in the top bits
// of the block's alignment, because the gate's probe has no argument register to spare.
#pragma once

#define AP_SIZE_IS_GIVEN (1ULL << 63)  // The other bits are the real size, and no alignment.
#define AP_WAS_RESIZED (1ULL << 62)    // From a block that the record does not name.
#define AP_SIZE_HINTS (AP_SIZE_IS_GIVEN | AP_WAS_RESIZED)
