#include "daemon/runtimes/otel/otel.h"

#include <fmt/core.h>
#include <sys/user.h>

#include <charconv>
#include <cstddef>
#include <sstream>

namespace allocprof::runtimes {
namespace {

std::optional<uint8_t> offset_of_register(std::string_view name) {
  using Saved = user_regs_struct;
  // Each register has a name for each width: 64, 32, 16 and 8 bits.
  constexpr std::pair<std::string_view, size_t> kRegisters[] = {
      {" %rax %eax %ax %al ", offsetof(Saved, rax)},      {" %rbx %ebx %bx %bl ", offsetof(Saved, rbx)},
      {" %rcx %ecx %cx %cl ", offsetof(Saved, rcx)},      {" %rdx %edx %dx %dl ", offsetof(Saved, rdx)},
      {" %rsi %esi %si %sil ", offsetof(Saved, rsi)},     {" %rdi %edi %di %dil ", offsetof(Saved, rdi)},
      {" %rbp %ebp %bp %bpl ", offsetof(Saved, rbp)},     {" %rsp %esp %sp %spl ", offsetof(Saved, rsp)},
      {" %r8 %r8d %r8w %r8b ", offsetof(Saved, r8)},      {" %r9 %r9d %r9w %r9b ", offsetof(Saved, r9)},
      {" %r10 %r10d %r10w %r10b ", offsetof(Saved, r10)}, {" %r11 %r11d %r11w %r11b ", offsetof(Saved, r11)},
      {" %r12 %r12d %r12w %r12b ", offsetof(Saved, r12)}, {" %r13 %r13d %r13w %r13b ", offsetof(Saved, r13)},
      {" %r14 %r14d %r14w %r14b ", offsetof(Saved, r14)}, {" %r15 %r15d %r15w %r15b ", offsetof(Saved, r15)}};
  const std::string word = fmt::format(" {} ", name);
  for (const auto& [names, offset] : kRegisters) {
    if (names.find(word) != std::string_view::npos) return static_cast<uint8_t>(offset);
  }
  return {};
}

std::optional<int32_t> whole_number(std::string_view text) {
  int32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<ProbePoint> otel_point(const binary::ElfFile& file, const binary::UsdtProbe& probe) {
  const bool allocates = probe.name == "alloc";
  const auto offset = file.offset_of_address(probe.address);
  const auto semaphore = probe.semaphore != 0 ? file.offset_of_address(probe.semaphore) : 0;
  // A breakpoint anywhere but on the note's nop could be in the middle of an instruction.
  const auto code = file.read(probe.address, 1);
  if (!offset || !semaphore || !code || code->front() != 0x90) return {};
  const uint8_t role = allocates ? AP_ROLE_REPORT_ALLOCATION : AP_ROLE_REPORT_FREE;
  ProbePoint point{{.role = role}, *offset, *semaphore};
  std::istringstream arguments(probe.arguments);
  for (size_t i = 0; i < (allocates ? 3 : 1); i++) {
    std::string text;
    arguments >> text;
    const auto operand = parse_usdt_operand(text);
    if (!operand) return {};
    point.meaning.operands[i] = *operand;
  }
  return point;
}

}  // namespace

std::optional<ap_operand> parse_usdt_operand(std::string_view text) {
  ap_operand operand{.kind = AP_OPERAND_CONSTANT, .bytes = 8};
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    const int64_t bytes = std::abs(int64_t{whole_number(text.substr(0, at)).value_or(0)});
    if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) return {};
    operand.bytes = static_cast<uint8_t>(bytes);
    text.remove_prefix(at + 1);
  }
  std::optional<int32_t> value = 0;
  std::optional<uint8_t> base = 0;
  if (text.starts_with('$')) {
    value = whole_number(text.substr(1));
  } else if (const size_t open = text.find('('); open != std::string_view::npos && text.ends_with(')')) {
    operand.kind = AP_OPERAND_MEMORY;
    if (open != 0) value = whole_number(text.substr(0, open));
    base = offset_of_register(text.substr(open + 1, text.size() - open - 2));
  } else {
    operand.kind = AP_OPERAND_REGISTER;
    base = offset_of_register(text);
  }
  if (!value || !base) return {};
  operand.value = *value;
  operand.register_offset = *base;
  return operand;
}

namespace {

void recognise_otel(const binary::ElfFile& file, Findings& findings) {
  // This keeps one file from filling the table of probes, which has 16,384 entries.
  constexpr size_t kMostPoints = 1024;
  Allocator allocator{"otel_memory"};
  for (const binary::UsdtProbe& probe : file.usdt_probes()) {
    if (probe.provider != allocator.name || (probe.name != "alloc" && probe.name != "free")) continue;
    const auto point = otel_point(file, probe);
    // With one free unseen, every block could look like a leak.
    if (!point || allocator.points.size() == kMostPoints) {
      findings.gaps.push_back(
          fmt::format("The otel_memory probes in {} are not read: each must be a one-byte nop whose "
                      "arguments are registers, "
                      "constants or offsets from a register, and there may be {}.",
                      file.path(), kMostPoints));
      return;
    }
    allocator.points.push_back(*point);
  }
  if (!allocator.points.empty()) findings.allocators.push_back(std::move(allocator));
}

}  // namespace

Runtime otel_runtime() { return {.recognise = recognise_otel}; }

}  // namespace allocprof::runtimes
