// A runtime with a garbage collector: it brings its own kernel programs (see bpf/collector/collector.bpf.h),
// and a decoder for what they send.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bpf/collector/collector_events.h"
#include "daemon/binary/elf_file.h"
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
  // In answer to a message: take out the breakpoints of these roles, a bit for each.
  uint64_t retired_roles = 0;
  uint32_t uid = 0;  // Of the process's user.
  bool ran_before_attach = false;
};

// Ends the name of a type whose blocks are charged to their stacks only roughly. Its figures get error bars.
inline constexpr std::string_view kApproximateTypeSuffix = " (approximate)";

// One allocation, on its way to the ledger.
struct Sighting {
  ProcessView& process;
  bool is_own = false;  // Otherwise another allocator made it, such as malloc.
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t type_word = 0;
  std::span<const std::byte> extra;
  const stacks::CapturedStack* captured = nullptr;  // Null if no native stack was sent.
  std::span<const stacks::UnwoundFrame> unwound;

  // For the decoder to change.
  std::vector<stacks::FrameId>& frames;  // Innermost first; the native ones to begin with.
  std::string type;
  bool is_counted = true;
};

struct Message {
  ProcessView& process;
  uint64_t tag = 0;
  std::span<const std::byte> bytes;
};

// What is known of one runtime in one process image.
class Decoder {
 public:
  virtual ~Decoder() = default;
  virtual std::unique_ptr<Decoder> fork() const = 0;
  virtual void describe(Sighting& sighting) = 0;
  virtual void on_message(Message& /*message*/) {}
};

struct DecoderContext {
  std::shared_ptr<const process::Module> module;  // That holds the runtime.
  uint64_t bias = 0;                              // Turns its addresses into those of the process.
};

struct CollectorPoint {
  uint64_t address = 0;
  uint32_t role = 0;
  bool wants_return = false;  // An exception cannot unwind through such a function: see exit_points().
  bool emulated = false;
  std::array<uint64_t, AP_PROBE_PARAMETERS> parameters{};
};

struct Collector {
  std::string name;                   // The value of the `allocator` label.
  std::span<const std::byte> object;  // Its kernel programs.
  std::vector<CollectorPoint> points;
  // If there are any, they stand in for `points` where the sampling interval is left to allocprof.
  std::vector<CollectorPoint> light_points;
  std::array<uint64_t, AP_FILE_PARAMETERS> parameters{};
  // What another allocator gives to these functions is carved into blocks, and so is not counted.
  std::vector<binary::AddressRange> carvers;
  std::function<std::unique_ptr<Decoder>(const DecoderContext&)> make_decoder;
  // An ap_interpreter_kind, if its frames are to be added to every stack. Its places start `parameters`.
  uint8_t interpreter = 0;
  std::string tagged_name;  // The label of its blocks whose addresses have a tag: see AP_TAG_SHIFT.
};

// Takes a skeleton's NAME_bpf__elf_bytes.
inline std::span<const std::byte> embedded_object(const void* (*elf_bytes)(size_t*)) {
  size_t size = 0;
  const auto* bytes = static_cast<const std::byte*>(elf_bytes(&size));
  return {bytes, size};
}

// A cheap place that every call passes once, with its first `arguments` intact.
Result<CollectorPoint> entry_point(const binary::ElfFile& file, const binary::Symbol& function, uint32_t role,
                                   unsigned arguments, bool wants_return = false);
// Each `ret` of the function. Unlike a return probe, these leave the stack as it is. Tail calls are missed.
Result<std::vector<CollectorPoint>> exit_points(const binary::ElfFile& file, const binary::Symbol& function,
                                                uint32_t role);

// What to add to the addresses of a mapping's file to get those in the process.
std::optional<uint64_t> bias_of(const process::Mapping& mapping);

}  // namespace allocprof::runtimes
