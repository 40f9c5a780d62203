// Packs stacks and their figures for the HTML file; stacks.js unpacks them. As plain JSON, a large profile
// would be more than a browser can parse.
#pragma once

#include "profile/model/scope.h"

namespace allocprof::profile {

// What a browser can still hold, counting every frame of every stack.
constexpr size_t kMaxHtmlFrames = 100'000'000;

// Returns a JSON object, which leaves out live blocks where the live heap is unknown.
// `names` has each function's name once, which is what matches a stack with its baseline.
// `groups` are sets of image ids. `bytes` is the base64 of varints; for each stack:
//   the number of outer frames shared with the stack before; the number of others; the name of each;
//   the number of rows; and for each row: kind (1 for live, plus 2 for the baseline), the group that
//   allocated or holds it, objects, bytes, and the standard deviation of the bytes.
Result<std::string> pack_stacks(const Scope& scope, const Scope* base);

}  // namespace allocprof::profile
