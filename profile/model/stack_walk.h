// Lists a stack's functions in the order that flame graphs draw them, for the formats that write whole
// stacks.
#pragma once

#include <algorithm>
#include <vector>

#include "profile/model/profile.h"

namespace allocprof::profile {

// Replaces `functions` with those of `stack`, root first, inlined ones included.
inline void list_functions(const Profile& profile, uint32_t stack, std::vector<uint32_t>& functions) {
  functions.clear();
  for (uint32_t node = stack; node != 0; node = profile.stacks[node].caller) {
    for (const Line& line : profile.symbols->locations[profile.stacks[node].location].lines) {
      functions.push_back(line.function);
    }
  }
  std::ranges::reverse(functions);
}

}  // namespace allocprof::profile
