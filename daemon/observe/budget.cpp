#include "daemon/observe/budget.h"

#include <algorithm>

namespace allocprof::observe {

void Budget::charge(double cost, uint64_t now) {
  const double earned = now > updated_ ? share_ * static_cast<double>(now - updated_) : 0;
  credit_ = std::min(burst_, credit_ + earned - cost);
  updated_ = std::max(updated_, now);
}

}  // namespace allocprof::observe
