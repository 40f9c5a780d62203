// The request for names, its answer, and the server that gets from one to the other.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/binary/symbolizer.h"
#include "daemon/stacks/channel.h"

namespace allocprof::stacks {

// The server keeps this many files open; the client says which goes where.
inline constexpr size_t kSymbolSlots = 16;

struct NameRequest {
  static constexpr size_t kMaxOffsets = 512;

  uint8_t slot = 0;
  std::span<const uint64_t> offsets;
  // The rest is for a file that is new to the slot.
  const binary::ElfFile* file = nullptr;
  binary::DebugFiles debug_files;
  bool use_dwarf = true;
};

struct NameAnswer {
  std::string problem;                                 // Why some of the names are missing.
  std::vector<std::vector<binary::SourceLine>> lines;  // For each offset, at least one.
};

Result<Message> encode(const NameRequest& request);
// The answer comes from a process that has read untrusted files.
Result<NameAnswer> decode_answer(const Message& answer, size_t offset_count);

class NameServer {
 public:
  explicit NameServer(bool may_map) : may_map_(may_map) {}

  Message answer(Message request);

 private:
  bool may_map_;
  std::array<std::unique_ptr<binary::Symbolizer>, kSymbolSlots> slots_;
};

}  // namespace allocprof::stacks
