// Parses the text of --probe, which names a file and the functions of a pool in it, written like prototypes:
//
//   nodes=./server: pool_alloc(_, size), pool_free(_, address), pool_create()
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {

struct PoolFunction {
  std::string name;
  ap_probe signature;
};

struct PoolSpec {
  std::string name;  // The value of the `allocator` label.
  std::string file;  // A path, or a pattern for a file's name.
  std::vector<PoolFunction> functions;
};

Result<PoolSpec> parse_pool_spec(std::string_view text);

}  // namespace allocprof::runtimes
