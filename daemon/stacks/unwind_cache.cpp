#include "daemon/stacks/unwind_cache.h"

#include <algorithm>
#include <utility>

#include "daemon/binary/code_rules.h"

namespace allocprof::stacks {
namespace {

using binary::UnwindRule;

// A rule that cannot be packed takes most of a kilobyte. Real code has few, in signal frames and assembly.
constexpr size_t kMaxGeneralRules = 1 << 14;
// Start-up code is written in assembly, often without the rule that marks it as outermost.
constexpr uint64_t kStartUpCodeBytes = 96;

bool pack_simple(const UnwindRule& rule, UnwindEntry& entry) {
  using enum binary::RegisterRule::Kind;
  const binary::RegisterRule& return_address = rule.registers[binary::kRip];
  if (rule.is_signal_frame || !rule.cfa_expression.empty() || rule.cfa_register >= binary::kRip ||
      !std::in_range<int32_t>(rule.cfa_offset) || return_address.kind != kSavedAtOffset ||
      return_address.operand != -8) {
    return false;
  }
  for (uint8_t number = 0; number < binary::kRip; ++number) {
    const binary::RegisterRule& saved = rule.registers[number];
    if (saved.kind == kUnchanged) continue;
    if (saved.kind != kSavedAtOffset || saved.operand % 8 != 0 || !std::in_range<int8_t>(saved.operand / 8) ||
        std::ranges::count(binary::kCalleeSaved, number) == 0) {
      return false;
    }
    entry.saved[entry.saved_count++] = {number, static_cast<int8_t>(saved.operand / 8)};
  }
  entry.cfa_register = static_cast<uint8_t>(rule.cfa_register);
  entry.operand = static_cast<int32_t>(rule.cfa_offset);
  return true;
}

}  // namespace

UnwindCache::UnwindCache(const std::shared_ptr<const process::Module>& module) : module_(module) {}

const UnwindEntry& UnwindCache::add_entry(uint64_t offset, bool is_return_address, FrameInterner& frames) {
  static constexpr UnwindEntry kNoRoom;
  const auto module = module_.lock();
  if (!module || frames.is_full()) return kNoRoom;

  UnwindEntry entry;
  uint64_t frame_offset = offset;
  if (module->file) {
    entry = work_out_entry(*module->file, frame_offset, is_return_address);
    if (module->file->was_overwritten()) entry = {};
  } else {
    // Compilers that run in the process keep frame pointers. Nothing says that an unreadable file does.
    if (holds_generated_code(*module) && is_return_address) entry.step = UnwindEntry::Step::kFramePointer;
    entry.can_be_returned_to = true;
  }
  entry.is_hidden = module->is_profiler_code;
  if (!entry.is_hidden) entry.frame = frames.intern_native(module, frame_offset);
  return entries_[offset] = entry;
}

UnwindEntry UnwindCache::work_out_entry(const binary::ElfFile& file, uint64_t& offset,
                                        bool is_return_address) {
  UnwindEntry entry;
  const auto address = file.address_of_code_offset(offset);
  if (!address) return entry;
  const uint64_t resumes_at = *address + (is_return_address ? 1 : 0);
  entry.can_be_returned_to = binary::follows_call(file, resumes_at);

  if (auto rule = binary::signal_return_rule(file, resumes_at)) {
    offset += resumes_at - *address;
    entry.can_be_returned_to = entry.is_from_table = true;
    store_rule(std::move(*rule), entry);
    return entry;
  }
  if (is_return_address && !entry.can_be_returned_to) {
    // A coroutine's stack starts with a function's entry, planted as a return address.
    if (const auto next = find_in_tables(file, resumes_at); next && next->function_start == resumes_at) {
      ++offset;
      entry.step = UnwindEntry::Step::kOutermost;
      return entry;
    }
  }

  auto rule = find_in_tables(file, *address);
  entry.is_from_table = rule.has_value();
  if (!rule && *is_go_ && is_return_address) {
    entry.step = UnwindEntry::Step::kGoFramePointer;
    entry.can_be_returned_to = true;  // Go plants the return address of each goroutine.
    return entry;
  }
  if (!rule) rule = binary::rule_from_epilogue(file, resumes_at, is_return_address);
  if (rule) {
    store_rule(std::move(*rule), entry);
  } else if (*address - file.entry_address() < kStartUpCodeBytes) {
    entry.step = UnwindEntry::Step::kOutermost;
  }
  return entry;
}

std::optional<UnwindRule> UnwindCache::find_in_tables(const binary::ElfFile& file, uint64_t address) {
  using Format = binary::UnwindTable::Format;
  if (!eh_frame_) eh_frame_.emplace(file, Format::kEhFrame);
  if (auto rule = eh_frame_->find(address)) return rule;
  if (!is_go_) {
    is_go_ = file.has_section(".go.buildinfo") || file.has_section(".gopclntab");
    // Go's table does not say where a stack ends.
    if (!*is_go_) debug_frame_.emplace(file, Format::kDebugFrame);
  }
  return debug_frame_ ? debug_frame_->find(address) : std::nullopt;
}

void UnwindCache::store_rule(UnwindRule rule, UnwindEntry& entry) {
  if (rule.is_outermost()) {
    entry.step = UnwindEntry::Step::kOutermost;
  } else if (pack_simple(rule, entry)) {
    entry.step = UnwindEntry::Step::kSimple;
  } else if (general_rules_.size() < kMaxGeneralRules) {
    entry.step = UnwindEntry::Step::kGeneral;
    entry.operand = static_cast<int32_t>(general_rules_.size());
    general_rules_.push_back(std::move(rule));
  }
}

}  // namespace allocprof::stacks
