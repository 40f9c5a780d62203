// The type of a block, as a runtime's decoder gives it. The ledger keeps only its number.
#pragma once

#include <string>

namespace allocprof::runtimes {

struct BlockType {
  std::string name;  // The value of the `type` label.
  // Blocks of this type are charged to their stacks only roughly, so their figures get an error bar.
  bool is_approximate = false;
  bool is_size_estimated = false;  // Their real sizes are only estimates.
};

}  // namespace allocprof::runtimes
