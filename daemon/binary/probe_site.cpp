#include "daemon/binary/probe_site.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "daemon/binary/instruction.h"

namespace allocprof::binary {
namespace {

constexpr size_t kMaxFunctionBytes = 256 << 10;
constexpr int kMaxPrologueInstructions = 48;

// What every supported kernel emulates. Longer nops are left out: old kernels step them, and new ones
// turn the five-byte nop into a call, which writes over the red zone.
bool is_emulated(std::span<const uint8_t> code, const Instruction& instruction) {
  const uint8_t first = code[instruction.offset];
  const uint8_t second = instruction.decoded.length > 1 ? code[instruction.offset + 1] : 0;
  const auto is_push = [](uint8_t opcode) { return (opcode & 0xf8) == 0x50; };
  const bool is_conditional_jump = (first & 0xf0) == 0x70 || (first == 0x0f && (second & 0xf0) == 0x80);
  return is_push(first) || (first == 0x41 && is_push(second)) || is_conditional_jump || first == 0x90 ||
         first == 0xe9 || first == 0xeb;
}

bool can_be_probed(const Instruction& instruction) {
  const ZydisDecodedInstruction& decoded = instruction.decoded;
  // Kernels either refuse vector encodings or mistake some of them for jumps.
  if (decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY) return false;
  if (instruction.is(ZYDIS_MNEMONIC_NOP) && decoded.length == 5) return false;
  // For a probed call the kernel pushes the return address itself, and before Linux 7.2 not on the shadow
  // stack too, so a process that has one dies at the return.
  if (instruction.is(ZYDIS_MNEMONIC_CALL)) return false;
  const bool is_branch = instruction.branch_target() || decoded.opcode == 0x90;
  for (size_t i = 0; i < decoded.raw.prefix_count; ++i) {
    const uint8_t prefix = decoded.raw.prefixes[i].value;
    const bool is_segment = prefix == 0x26 || prefix == 0x2e || prefix == 0x36 || prefix == 0x3e;
    if (is_segment || prefix == 0xf0 || (prefix == 0x66 && is_branch)) return false;
  }
  const ZydisInstructionCategory category = decoded.meta.category;
  return category != ZYDIS_CATEGORY_INTERRUPT && category != ZYDIS_CATEGORY_IO &&
         category != ZYDIS_CATEGORY_IOSTRINGOP && !(decoded.attributes & ZYDIS_ATTRIB_IS_PRIVILEGED);
}

// Empty if the function holds bytes that are not instructions, so that a branch could be missed.
std::optional<std::multiset<size_t>> find_branch_targets(std::span<const uint8_t> code) {
  std::multiset<size_t> targets;
  for (size_t offset = 0; offset < code.size();) {
    const auto instruction = decode(code, offset);
    if (!instruction) return std::nullopt;
    if (const auto target = instruction->branch_target()) targets.insert(*target);
    offset = instruction->next();
  }
  return targets;
}

// Whether a probe after the instruction sees what one before it would: the arguments, the caller's
// registers, and a heap in which nothing has happened yet.
bool preserves_call(const Instruction& instruction, unsigned arguments) {
  static constexpr std::array kArguments = {ZYDIS_REGISTER_RDI, ZYDIS_REGISTER_RSI, ZYDIS_REGISTER_RDX,
                                            ZYDIS_REGISTER_RCX, ZYDIS_REGISTER_R8,  ZYDIS_REGISTER_R9};
  static constexpr std::array kCallers = {ZYDIS_REGISTER_RBX, ZYDIS_REGISTER_RBP, ZYDIS_REGISTER_RSP,
                                          ZYDIS_REGISTER_R12, ZYDIS_REGISTER_R13, ZYDIS_REGISTER_R14,
                                          ZYDIS_REGISTER_R15, ZYDIS_REGISTER_RIP};
  const auto needed = std::span(kArguments).first(std::min<size_t>(arguments, kArguments.size()));
  const auto is_written = [&](ZydisRegister name) { return instruction.writes(name); };
  return !instruction.is_trap() && !instruction.writes_outside_stack() &&
         std::ranges::none_of(needed, is_written) && std::ranges::none_of(kCallers, is_written);
}

bool tests_first_argument(const Instruction& instruction) {
  if (!instruction.has_register(0, ZYDIS_REGISTER_RDI)) return false;
  if (instruction.is(ZYDIS_MNEMONIC_TEST)) return instruction.has_register(1, ZYDIS_REGISTER_RDI);
  return instruction.is(ZYDIS_MNEMONIC_CMP) && instruction.has_immediate(1) &&
         instruction.operands[1].imm.value.u == 0;
}

bool changes_zero_flag(const Instruction& instruction) {
  const ZydisAccessedFlags* flags = instruction.decoded.cpu_flags;
  return flags && ((flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & ZYDIS_CPUFLAG_ZF);
}

std::optional<uint32_t> reserved_stack_bytes(const Instruction& instruction) {
  if (!instruction.is(ZYDIS_MNEMONIC_SUB) || !instruction.has_register(0, ZYDIS_REGISTER_RSP) ||
      !instruction.has_immediate(1) || instruction.operands[1].imm.value.u > UINT16_MAX) {
    return std::nullopt;
  }
  return static_cast<uint32_t>(instruction.operands[1].imm.value.u);
}

}  // namespace

std::optional<ProbeSite> choose_probe_site(std::span<const uint8_t> code, bool is_whole_function,
                                           const ProbeNeeds& needs) {
  const auto targets = is_whole_function ? find_branch_targets(code) : std::nullopt;
  std::optional<ProbeSite> best;
  uint32_t stack_bytes = 0;
  bool zero_flag_means_null = false;
  size_t own_branches = 0;  // 1 if the walk reached `offset` by a jump.
  size_t offset = 0;

  for (int step = 0; step < kMaxPrologueInstructions; ++step) {
    const auto instruction = decode(code, offset);
    // Past a point that another branch leads to, an instruction may run twice in one call.
    if (!instruction || (step > 0 && (!targets || targets->count(offset) > own_branches))) break;
    own_branches = 0;

    const bool emulated = is_emulated(code, *instruction);
    if (emulated || (!best && can_be_probed(*instruction))) {
      best = ProbeSite{offset, stack_bytes, code[offset], emulated};
    }
    offset = instruction->next();
    if (emulated) {
      // Going on past the null test spares free(NULL) its trap.
      if (!needs.may_miss_null || !zero_flag_means_null) break;
      if (instruction->is(ZYDIS_MNEMONIC_JNZ)) {
        offset = *instruction->branch_target();
        own_branches = 1;
      } else if (!instruction->is(ZYDIS_MNEMONIC_JZ)) {
        break;
      }
    } else if (const auto reserved = reserved_stack_bytes(*instruction); reserved && !needs.return_probe) {
      stack_bytes += *reserved;
    } else if (!preserves_call(*instruction, std::max(needs.arguments, needs.may_miss_null ? 1U : 0U))) {
      break;
    }
    if (changes_zero_flag(*instruction)) zero_flag_means_null = tests_first_argument(*instruction);
  }
  return best;
}

Result<ProbeSite> choose_probe_site(const ElfFile& file, const Symbol& function, const ProbeNeeds& needs) {
  const auto offset = file.offset_of_address(function.address);
  if (!offset || *offset >= file.size() || file.address_of_code_offset(*offset) != function.address) {
    return fail(fmt::format("{} is not in the code of {}", function.name, file.path()), ELIBBAD);
  }
  const bool is_whole = function.size > 0 && function.size <= kMaxFunctionBytes;
  const auto code = file.read_at_offset(
      *offset,
      is_whole ? function.size : std::min<uint64_t>(ZYDIS_MAX_INSTRUCTION_LENGTH, file.size() - *offset));
  if (!code) return fail(code.error());
  auto site = choose_probe_site(*code, is_whole, needs);
  if (!site) {
    return fail(fmt::format("{} in {} starts with an instruction that the kernel cannot probe", function.name,
                            file.path()),
                ENOTSUP);
  }
  site->address += function.address;
  return *site;
}

}  // namespace allocprof::binary
