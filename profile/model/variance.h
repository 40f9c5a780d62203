#pragma once

#include <algorithm>
#include <limits>

namespace allocprof::profile {

// As files hold it. A program that samples itself can claim any weight, and readers take infinity for damage.
inline float narrow_variance(double variance) {
  return static_cast<float>(std::clamp<double>(variance, 0, std::numeric_limits<float>::max()));
}

}  // namespace allocprof::profile
