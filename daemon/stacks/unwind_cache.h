// Remembers, for each code address of one module that a stack has passed through, its frame's number and how
// to step to its caller. Working that out reads the file, and the same few addresses come up in nearly every
// stack.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/binary/unwind_table.h"
#include "daemon/stacks/frame_interner.h"

namespace allocprof::stacks {

// A frame and the way to its caller, packed so that a look-up touches one cache line.
struct UnwindEntry {
  enum class Step : uint8_t {
    kDeadEnd,
    kOutermost,
    kSimple,  // The CFA is a register plus an offset, with the return address and saved registers below it.
    kGeneral,
    kFramePointer,
    kGoFramePointer,  // The chain ends with a zero.
  };
  struct SavedRegister {
    uint8_t number = 0;
    int8_t words_from_cfa = 0;
  };

  FrameId frame = kTruncatedFrame;
  int32_t operand = 0;  // The CFA's offset, or the index of the general rule.
  Step step = Step::kDeadEnd;
  uint8_t cfa_register = 0;
  uint8_t saved_count = 0;
  bool is_hidden : 1 = false;
  bool is_from_table : 1 = false;       // If not, the step is a guess, and the caller must follow a call.
  bool can_be_returned_to : 1 = false;  // A call instruction ends here.
  std::array<SavedRegister, binary::kCalleeSaved.size()> saved{};
};

class UnwindCache {
 public:
  explicit UnwindCache(const std::shared_ptr<const process::Module>& module);

  bool module_is_gone() const { return module_.expired(); }
  // `offset` points into the call if it comes from a return address. The result lasts until the next call.
  const UnwindEntry& entry(uint64_t offset, bool is_return_address, FrameInterner& frames) {
    const auto found = entries_.find(offset);
    return found != entries_.end() ? found->second : add_entry(offset, is_return_address, frames);
  }
  const binary::UnwindRule& general_rule(const UnwindEntry& entry) const {
    return general_rules_[entry.operand];
  }

 private:
  const UnwindEntry& add_entry(uint64_t offset, bool is_return_address, FrameInterner& frames);
  // Also advances `offset` to the return address where no call precedes that, as in a signal frame.
  UnwindEntry work_out_entry(const binary::ElfFile& file, uint64_t& offset, bool is_return_address);
  std::optional<binary::UnwindRule> find_in_tables(const binary::ElfFile& file, uint64_t address);
  void store_rule(binary::UnwindRule rule, UnwindEntry& entry);

  std::weak_ptr<const process::Module> module_;
  absl::flat_hash_map<uint64_t, UnwindEntry> entries_;
  std::vector<binary::UnwindRule> general_rules_;
  std::optional<binary::UnwindTable> eh_frame_;
  std::optional<binary::UnwindTable> debug_frame_;
  std::optional<bool> is_go_;  // Known once an address has had no rule.
};

}  // namespace allocprof::stacks
