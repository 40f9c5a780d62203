// The way from a copy of a thread's stack to named frames, and the only part of this folder that the rest of
// the daemon uses. The event thread unwinds each copy and gets one number for the stack. Reading symbols is
// slow, so frames are named in the background, and a query waits for the names.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/stack_tree.h"
#include "daemon/binary/source_line.h"
#include "daemon/process/address_space.h"

namespace allocprof::stacks {

using StackId = uint32_t;  // An index into the nodes; 0 is the empty stack.
using FrameId = uint32_t;  // An index into Names::frames.

// "[truncated]": the root of a stack that was cut short.
inline constexpr FrameId kTruncatedFrame = 0;
// Deeper stacks are cut short, which bounds the time that runaway recursion costs the event thread.
inline constexpr size_t kMaxStackDepth = 2048;

struct StackMemory {
  uint64_t address = 0;
  std::span<const std::byte> bytes;  // Pages that could not be read are zero.
};

// A return address that a return probe replaced with the kernel's trampoline.
struct DivertedReturn {
  uint64_t slot = 0;
  uint64_t address = 0;
};

struct CapturedStack {
  uint64_t ip = 0;
  bool ip_is_return_address = true;
  std::array<uint64_t, 16> registers{};  // By DWARF number.
  // The second is the interrupted stack, when the first is an alternate signal stack.
  std::array<StackMemory, 2> memory;
  std::span<const DivertedReturn> diverted_returns;
};

struct UnwoundFrame {
  FrameId frame = 0;
  uint64_t address = 0;  // In the process, pointing into the call; 0 for kTruncatedFrame.
  // The frame's locals lie between this and the next frame's.
  uint64_t stack_pointer = 0;
};

using SourceLine = binary::SourceLine;

struct ModuleName {
  uint32_t id = 0;  // process::Module::id
  std::string path;
  std::string build_id;
  bool is_program = false;
  std::vector<CodeSegment> code;
};

// Text is as the target's files give it: not yet fit for a terminal.
struct NamedFrame {
  std::shared_ptr<const ModuleName> module;  // Null for frames such as "[truncated]".
  uint64_t offset = 0;                       // In the module's file, pointing into the call.
  std::vector<SourceLine> lines;             // Innermost inlined function first; never empty.
};

struct Names {
  // By frame number. An entry is replaced, never changed, when better names arrive.
  std::vector<std::shared_ptr<const NamedFrame>> frames;
  std::vector<std::string> warnings;  // Files whose names were lost, and why.
};

class Stacks {
 public:
  struct Options {
    // The command that runs run_symbol_worker(); empty reads symbols in this process.
    std::vector<std::string> worker_command;
    std::string debuginfod_urls;
    size_t max_nodes = size_t{1} << 25;  // With their index, these take about half a gigabyte.
    std::chrono::milliseconds symbol_time_limit = std::chrono::seconds(30);  // For one request to the worker.
  };
  explicit Stacks(Options options);
  ~Stacks();

  // Only the event thread may call these, down to flush().
  StackId intern(const CapturedStack& stack, const process::AddressSpace& space);
  // These do what intern() does in steps, so that an interpreter's frames can be spliced in. Lists start at
  // the innermost frame. What unwind() returns lasts until the next stack is unwound.
  std::span<const UnwoundFrame> unwind(const CapturedStack& stack, const process::AddressSpace& space);
  FrameId intern_named_frame(std::string_view function, std::string_view file, uint32_t line);
  // Adds a frame that is equal to no other, for code whose true name comes later.
  FrameId add_renamable_frame(std::string_view function, std::string_view file);
  void rename_frame(FrameId frame, std::string_view function, std::string_view file);
  StackId intern(std::span<const FrameId> frames);

  // This copies nothing. The result may be read on any thread, and does not see later stacks.
  StackTree nodes() const;
  uint64_t overflowed_stacks() const;  // How many were cut short because the table was full.
  // Call now and then: passes new frames to background naming, and lets go of unused modules.
  void flush();

  // Any thread may call this. It waits for the names of all frames that were interned before the last
  // flush().
  Names names();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// The main function of the process that reads symbols.
int run_symbol_worker();

}  // namespace allocprof::stacks
