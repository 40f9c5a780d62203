// The messages between the daemon and the symbol worker, and the worker's side of the conversation. Files
// travel as descriptors, because the sandboxed worker can open none.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "daemon/binary/call_flows.h"
#include "daemon/binary/symbolizer.h"
#include "daemon/stacks/worker_process.h"

namespace allocprof::stacks {

// The worker keeps this many files' symbols in memory, which covers the libraries in most programs' stacks.
// The client chooses the slot of each.
inline constexpr size_t kSymbolSlots = 16;

struct NameRequest {
  // Offsets go in batches, so that one answer stays well within the worker's time limit.
  static constexpr size_t kMaxOffsets = 512;

  uint8_t slot = 0;
  std::span<const uint64_t> offsets;
  // The fields from here on are set only when the slot gets a new file.
  const binary::ElfFile* file = nullptr;
  binary::DebugFiles debug_files;
  bool use_dwarf = true;
};

struct NameAnswer {
  std::string problem;                                 // Why some of the names are missing.
  std::vector<std::vector<binary::SourceLine>> lines;  // For each offset, at least one.
};

Result<Message> encode(const NameRequest& request);
// The worker has read untrusted files, so its answer is checked as untrusted too.
Result<NameAnswer> decode_answer(const Message& answer, size_t offset_count);

class NameServer {
 public:
  explicit NameServer(bool may_map) : may_map_(may_map) {}

  Message answer(Message request);

 private:
  bool may_map_;
  std::array<std::unique_ptr<binary::Symbolizer>, kSymbolSlots> slots_;
  std::array<std::unique_ptr<binary::CallFlowReader>, kSymbolSlots> flow_readers_;
};

}  // namespace allocprof::stacks
