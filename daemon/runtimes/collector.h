// Describes a runtime that has a garbage collector. Unlike a malloc, it cannot be covered by a table of
// functions, so it brings kernel programs of its own (see bpf/collector/collector.bpf.h), the points at which
// to attach them, and a decoder for what they send.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bpf/collector/collector_events.h"
#include "daemon/binary/elf_file.h"
#include "daemon/runtimes/block_type.h"
#include "daemon/stacks/stacks.h"

namespace allocprof::runtimes {

// The process that a record came from. It may have ended since.
struct ProcessView {
  uint32_t pid = 0;
  uint32_t tid = 0;  // Only tells threads apart.
  const process::AddressSpace& space;
  stacks::Stacks& stacks;
  std::vector<std::string> gaps;  // Sentences to add to its image.
  std::vector<std::string> notes;
  // A decoder sets these bits, in answer to a message, to have the probes of those roles taken out.
  uint64_t retired_roles = 0;
  uint32_t uid = 0;  // Of the process's user.
  bool ran_before_attach = false;
  bool sees_reuse = false;  // The gate reports the objects that come from the interpreter's free lists.
};

// One sampled allocation on its way to the ledger. Every decoder of the process sees it, whichever allocator
// made it.
struct SampledBlock {
  ProcessView& process;
  bool is_own = false;  // Otherwise another allocator made it, such as malloc.
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t type_word = 0;
  std::span<const std::byte> extra;
  const stacks::CapturedStack* captured = nullptr;  // Null if no native stack was sent.
  std::span<const stacks::UnwoundFrame> unwound;

  // The decoder may change the rest.
  std::vector<stacks::FrameId>& frames;  // Innermost first. At the start they are the native ones.
  BlockType type;
  // Its type can be read only once the program has filled it in: see Decoder::late_type().
  bool has_late_type = false;
};

// A block whose type was not known when it was allocated.
struct LateBlock {
  uint64_t address = 0;
  uint64_t size = 0;
  bool is_own = false;
};

// Reads a word of a process's memory, and gives 0 if it cannot.
using ReadWord = std::function<uint64_t(uint64_t address)>;

struct Message {
  ProcessView& process;
  uint64_t tag = 0;
  std::span<const std::byte> bytes;
};

// Gives the blocks of one process image their types and the runtime's frames.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual std::unique_ptr<Decoder> fork() const = 0;
  virtual void describe(SampledBlock& block) = 0;
  virtual void on_message(Message& /*message*/) {}
  // The type that the message gives to its thread's latest late block, if it is about that.
  virtual std::optional<BlockType> late_type(const LateBlock& /*block*/, Message& /*message*/) { return {}; }
  // The same from the process's memory, for a thread that has gone quiet.
  virtual std::optional<BlockType> read_late_type(const LateBlock& /*block*/, ProcessView& /*process*/,
                                                  const ReadWord& /*read*/) {
    return {};
  }
};

struct DecoderContext {
  std::shared_ptr<const process::Module> module;  // The file that holds the runtime.
  uint64_t bias = 0;                              // Turns its addresses into those of the process.
  uint8_t allocator = 0;                          // The number that its records carry.
};

// An instruction to probe. Its role and parameters mean what the runtime's kernel programs say.
struct CollectorPoint {
  uint64_t address = 0;
  uint32_t role = 0;
  bool wants_return = false;  // An exception cannot unwind past a return probe; see exit_points().
  bool emulated = false;      // The kernel can emulate the instruction, which saves a second trap.
  std::array<uint64_t, AP_PROBE_PARAMETERS> parameters{};
};

class Sampler;

struct Collector {
  std::string name;                   // The value of the `allocator` label.
  std::span<const std::byte> object;  // Its kernel programs.
  std::vector<CollectorPoint> points;
  // If there are any, they stand in for `points` where the sampling interval is left to allocprof.
  std::vector<CollectorPoint> light_points;
  std::array<uint64_t, AP_FILE_PARAMETERS> parameters{};
  // These functions get the heap's backing from another allocator. It is not counted, since its blocks are.
  std::vector<binary::AddressRange> backing_functions;
  std::function<std::unique_ptr<Decoder>(const DecoderContext&)> make_decoder;
  std::unique_ptr<Sampler> (*make_sampler)() = nullptr;  // Null if every allocation takes a trap.
  // An interpreter's layout, as its frame walker reads it. If there is one, the process's every stack gets
  // the interpreted frames.
  std::vector<std::byte> layout;
  std::string description;  // What `doctor` says was found, if that is more than the name.
  std::string tagged_name;  // The label of its blocks whose addresses have a tag: see AP_TAG_SHIFT.
  // Set if the gate can sample its objects. It has a bit for each role whose probes are then needless.
  std::optional<uint64_t> pool_roles;
  std::string gap_without_gate;  // The one of its file's gaps that does not hold while the gate does so.
};

template <class Layout>
std::vector<std::byte> layout_bytes(const Layout& layout) {
  const auto bytes = std::as_bytes(std::span(&layout, 1));
  return {bytes.begin(), bytes.end()};
}

// Takes a skeleton's NAME_bpf__elf_bytes.
inline std::span<const std::byte> embedded_object(const void* (*elf_bytes)(size_t*)) {
  size_t size = 0;
  const auto* bytes = static_cast<const std::byte*>(elf_bytes(&size));
  return {bytes, size};
}

// Finds a cheap place that every call passes once, with its first `arguments` intact.
Result<CollectorPoint> entry_point(const binary::ElfFile& file, const binary::Symbol& function, uint32_t role,
                                   unsigned arguments, bool wants_return = false);
// Finds each `ret` of the function. Unlike a return probe, these leave the stack as it is. Tail calls are
// missed.
Result<std::vector<CollectorPoint>> exit_points(const binary::ElfFile& file, const binary::Symbol& function,
                                                uint32_t role);

// Gives what to add to the addresses of a mapping's file to get those in the process.
std::optional<uint64_t> bias_of(const process::Mapping& mapping);

}  // namespace allocprof::runtimes
