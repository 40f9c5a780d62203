#include "daemon/stacks/unwinder.h"

#include <algorithm>
#include <cstring>

namespace allocprof::stacks {
namespace {

using binary::kRbp;
using binary::kRip;
using binary::kRsp;
using binary::Registers;

// The registers of one frame, and the steps from it to its caller. Each step fails rather than guess.
class Cursor {
 public:
  explicit Cursor(const CapturedStack& stack)
      : stack_(stack), is_return_address_(stack.ip_is_return_address) {
    std::ranges::copy(stack.registers, registers_.values.begin());
    registers_.values[kRip] = stack.ip;
    registers_.known = Registers::kAll;
  }

  bool is_return_address() const { return is_return_address_; }
  // A return address may lie past the end of its function; the byte before it is in the call.
  uint64_t address() const { return registers_.values[kRip] - (is_return_address_ ? 1 : 0); }
  uint64_t stack_pointer() const { return registers_.values[kRsp]; }
  bool frame_pointer_is_zero() const { return registers_.get(kRbp) == 0; }

  // Finds the mapping of the current address, first undoing a return probe's change to it. The probe's
  // trampoline is in no file, so an address in a file is never replaced, even by a stale record.
  const process::Mapping* find_mapping(const process::AddressSpace& space) {
    const process::Mapping* mapping = space.find_code(address());
    for (const DivertedReturn& diverted : stack_.diverted_returns) {
      if (!is_return_address_ || (mapping && mapping->module->file)) break;
      const process::Mapping* original = space.find_code(diverted.address - 1);
      if (diverted.slot != stack_pointer() - 8 || !original) continue;
      registers_.values[kRip] = diverted.address;
      mapping = original;
    }
    return mapping;
  }

  bool step_simply(const UnwindEntry& entry) {
    const uint64_t cfa = registers_.values[entry.cfa_register] + entry.operand;
    if (!registers_.get(entry.cfa_register) || cfa <= stack_pointer() ||
        !read(cfa - 8, registers_.values[kRip])) {
      return false;
    }
    uint32_t known = registers_.known & Registers::kKeptByCalls;
    for (const auto& [number, words] : std::span(entry.saved).first(entry.saved_count)) {
      known =
          read(cfa + words * 8, registers_.values[number]) ? known | 1U << number : known & ~(1U << number);
    }
    registers_.known = known;
    registers_.values[kRsp] = cfa;
    is_return_address_ = true;
    return true;
  }

  bool step_by_rule(const binary::UnwindRule& rule) {
    const Registers caller = apply(rule, registers_, [this](uint64_t at) {
      uint64_t word = 0;
      return read(at, word) ? std::optional(word) : std::nullopt;
    });
    if (!caller.get(kRip) || !caller.get(kRsp) ||
        (caller.get(kRsp) == stack_pointer() && caller.get(kRip) == registers_.get(kRip))) {
      return false;
    }
    registers_ = caller;
    is_return_address_ = !rule.is_signal_frame;
    return true;
  }

  bool step_by_frame_pointer() {
    const auto frame = registers_.get(kRbp);
    if (!frame || *frame < stack_pointer() || *frame % 8 != 0 || !read(*frame, registers_.values[kRbp]) ||
        !read(*frame + 8, registers_.values[kRip])) {
      return false;
    }
    registers_.values[kRsp] = *frame + 16;
    registers_.known = 1U << kRbp | 1U << kRsp | 1U << kRip;
    return true;
  }

 private:
  bool read(uint64_t at, uint64_t& word) const {
    for (const auto& [start, bytes] : stack_.memory) {
      if (at - start < bytes.size() && bytes.size() - (at - start) >= sizeof word) {
        std::memcpy(&word, &bytes[at - start], sizeof word);
        return true;
      }
    }
    return false;
  }

  const CapturedStack& stack_;
  Registers registers_;
  bool is_return_address_;
};

}  // namespace

inline const UnwindEntry& Unwinder::entry_at(const process::Mapping& mapping, uint64_t address,
                                             bool is_return_address) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const uint64_t offset = address + (mapping.file_offset - mapping.start);
  RecentEntry& recent = recent_[offset * kGoldenRatio >> (64 - kRecentEntryBits)];
  if (recent.offset != offset || recent.module_id != mapping.module->id) [[unlikely]] {
    const UnwindEntry& entry = cache_of(mapping.module).entry(offset, is_return_address, frames_);
    // A general rule is freed when its file is closed, so `recent_` must not keep an index to one.
    if (entry.step == UnwindEntry::Step::kGeneral) return entry;
    recent = {offset, mapping.module->id, entry};
  }
  return recent.entry;
}

std::span<const UnwoundFrame> Unwinder::unwind(const CapturedStack& stack,
                                               const process::AddressSpace& space) {
  using enum UnwindEntry::Step;
  Cursor cursor(stack);
  const process::Mapping* mapping = nullptr;
  bool came_by_table = true;
  size_t count = 0;

  for (size_t depth = 0; depth < kMaxStackDepth; ++depth) {
    if (!mapping || cursor.address() < mapping->start || cursor.address() >= mapping->end) {
      mapping = cursor.find_mapping(space);
      if (!mapping) break;
    }
    const UnwindEntry& entry = entry_at(*mapping, cursor.address(), cursor.is_return_address());
    if (!came_by_table && !entry.can_be_returned_to) break;
    came_by_table = entry.is_from_table;
    if (!entry.is_hidden) {
      if (entry.frame == kTruncatedFrame) break;
      unwound_[count++] = {entry.frame, cursor.address(), cursor.stack_pointer()};
    }

    if (entry.step == kSimple) [[likely]] {
      if (!cursor.step_simply(entry)) break;
    } else if (entry.step == kOutermost ||
               (entry.step == kGoFramePointer && cursor.frame_pointer_is_zero())) {
      return {unwound_.data(), count};
    } else if (entry.step == kGeneral) {
      if (!cursor.step_by_rule(cache_of(mapping->module).general_rule(entry))) break;
    } else if (entry.step == kDeadEnd || !cursor.step_by_frame_pointer()) {
      break;
    }
  }
  unwound_[count++] = {kTruncatedFrame, 0, cursor.stack_pointer()};
  return {unwound_.data(), count};
}

UnwindCache& Unwinder::cache_of(const std::shared_ptr<const process::Module>& module) {
  auto& cache = modules_[module->id];
  if (!cache || cache->module_is_gone()) cache = std::make_unique<UnwindCache>(module);
  return *cache;
}

void Unwinder::forget_unused_modules() {
  absl::erase_if(modules_, [](const auto& entry) { return entry.second->module_is_gone(); });
}

}  // namespace allocprof::stacks
