// What a function's machine code says about one call that it makes: where the arguments come from, and what
// becomes of the result. That tells an allocation wrapper from a program's own function without any name. The
// daemon reads it while it has the file, and it travels in every profile, so it is here.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace allocprof {

// "Parameters" are the function's own and "arguments" are the call's. In a mask of either, bit 0 is the
// first. These 16 bytes are also its form in a file, so flags may be added but nothing may move.
struct CallFlow {
  static constexpr size_t kArguments = 6;  // Those that x86-64 passes in registers.
  static constexpr uint8_t kAnyParameter = 0x3f;
  static constexpr uint8_t kCallersData = 0x40;  // Read through a parameter, as a buffer's length is.

  enum Flag : uint32_t {
    kIsKnown = 1,
    kCallsAllocator = 2,    // The callee is malloc or its like by name, so `size_arguments` is no guess.
    kUsesResult = 4,        // It reads the result as a pointer, so the callee does return one.
    kMayReturnResult = 8,   // The result is in rax at a return, which may be by chance in a void function.
    kReturnsResult = 16,    // It is put there on purpose.
    kOnlyTestsResult = 32,  // It is neither stored, written through nor passed on.
    kKeepsResult = 64,      // It is stored in a global variable.
    kCarvesPool = 128,      // The function returns a stored pointer, and advances it by `carved`.
  };

  bool has(Flag flag) const { return (flags & flag) != 0; }

  std::string to_bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  static CallFlow from_bytes(std::string_view bytes) {
    CallFlow flow;
    if (bytes.size() >= sizeof flow) std::memcpy(static_cast<void*>(&flow), bytes.data(), sizeof flow);
    return flow;
  }

  std::array<uint8_t, kArguments> sources{};  // For each argument, the parameters that it is computed from.
  uint8_t size_arguments = 0;                 // Those that give the size, if the callee is the allocator.
  uint8_t carved = 0;                         // The parameters that say how much of a pool to hand out.
  uint32_t flags = 0;
  uint32_t offset_in_function = 0;  // Of the frame's address. It tells unnamed functions apart.
};
static_assert(sizeof(CallFlow) == 16);

}  // namespace allocprof
