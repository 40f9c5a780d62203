// Walks every path through one function with value_flow.h, and gives the CallFlow of each call that it makes.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "daemon/binary/value_flow.h"

namespace allocprof::binary {

// What is known of the function that a call leads to. Masks are of its arguments.
struct Callee {
  uint64_t address = 0;        // Of its code or of its pointer; 0 if that is computed.
  bool is_allocator = false;   // It is malloc or its like, by name.
  bool stores_result = false;  // It gives the block through its first argument, as posix_memalign does.
  std::optional<uint8_t>
      sizes;  // The arguments that it passes to an allocator as the size, if that is known.
  uint8_t returned_pointers = 0;  // Its result may point where these do, as memset's does.
  uint8_t returned_numbers = 0;   // Its result is computed from these alone, as a rounded size is.
};

struct FunctionFlow {
  std::map<uint64_t, CallFlow> calls;  // By return address.
  Callee as_callee;
};

// Describes the target of a call, or of a jump out of the function.
using FindCallee = std::function<Callee(const Instruction&)>;

// `code` is the whole function, which starts at `address`. Instructions have their addresses as offsets.
FunctionFlow follow_function(std::span<const uint8_t> code, uint64_t address, const FindCallee& find_callee);

}  // namespace allocprof::binary
