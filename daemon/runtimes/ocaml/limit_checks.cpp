#include "daemon/runtimes/ocaml/limit_checks.h"

#include <algorithm>
#include <cstring>

#include "bpf/runtimes/ocaml/ocaml_events.h"
#include "daemon/runtimes/ocaml/header_formula.h"

namespace allocprof::runtimes::ocaml {
namespace {

using binary::Instruction;
constexpr size_t kCallBytes = 5;
constexpr size_t kLongestPath = 32;  // Instructions on either side of the call of the collector.

Failure unknown_code() { return fail("its allocation code is not that of a standard OCaml 4.13 build"); }

// This reads the bytes without decoding them, which is quick enough for a whole program.
std::optional<uint64_t> callee_at(const Code& code, size_t offset) {
  constexpr uint8_t kCall = 0xe8;
  if (offset >= code.bytes.size() || code.bytes.size() - offset < kCallBytes || code.bytes[offset] != kCall)
    return std::nullopt;
  int32_t distance = 0;
  std::memcpy(&distance, &code.bytes[offset + 1], sizeof distance);
  return code.start + offset + kCallBytes + distance;
}

// Finds the `jb` after a `cmp (%state), %young_ptr` at `offset`.
std::optional<Instruction> check_at(const Code& code, size_t offset) {
  constexpr uint8_t kCompare = 0x3b, kWidePrefix = 0x48;
  if (offset >= code.bytes.size() - 1 || code.bytes[offset + 1] != kCompare ||
      (code.bytes[offset] & 0xf8) != kWidePrefix) {
    return std::nullopt;
  }
  const auto compare = binary::decode(code.bytes, offset);
  if (!compare || !compare->has_memory(1) || compare->operands[1].mem.disp.value != 0) return std::nullopt;
  auto jump = binary::decode(code.bytes, compare->next());
  return jump && jump->is(ZYDIS_MNEMONIC_JB) ? jump : std::nullopt;
}

// Decodes up to the first call, return or jump, and includes it.
std::vector<Instruction> straight_path(const Code& code, size_t offset) {
  std::vector<Instruction> path;
  while (path.size() < kLongestPath) {
    const auto instruction = binary::decode(code.bytes, offset);
    if (!instruction) break;
    path.push_back(*instruction);
    if (instruction->writes(ZYDIS_REGISTER_RIP)) break;
    offset = instruction->next();
  }
  return path;
}

// The interpreter saves its pc just below its stack pointer.
std::optional<InterpreterRegisters> saved_registers(const std::vector<Instruction>& slow_path) {
  for (const Instruction& step : slow_path) {
    const ZydisDecodedOperand &to = step.operands[0], &from = step.operands[1];
    if (step.is(ZYDIS_MNEMONIC_MOV) && step.has_memory(0) && to.mem.disp.value == -8 &&
        from.type == ZYDIS_OPERAND_TYPE_REGISTER) {
      return InterpreterRegisters{static_cast<uint32_t>(ZydisRegisterGetId(from.reg.value)),
                                  static_cast<uint32_t>(ZydisRegisterGetId(to.mem.base))};
    }
  }
  return std::nullopt;
}

// The unmarshaller passes no flags. It takes one block, and reports those that it fills it with.
bool is_untracked(const std::vector<Instruction>& slow_path) {
  return std::ranges::any_of(slow_path, [](const Instruction& step) {
    return step.is(ZYDIS_MNEMONIC_XOR) && step.has_register(0, ZYDIS_REGISTER_ESI) &&
           step.has_register(1, ZYDIS_REGISTER_ESI);
  });
}

Result<> add_runtime_check(const Code& code, const Instruction& jump,
                           const std::vector<Instruction>& slow_path, bool in_interpreter,
                           RuntimeChecks& checks) {
  const std::vector<Instruction> way_back = straight_path(code, slow_path.back().next());
  if (way_back.empty() || !way_back.back().is(ZYDIS_MNEMONIC_JMP) ||
      way_back.back().branch_target() != jump.next())
    return unknown_code();
  const auto formula = header_formula(straight_path(code, jump.next()));
  if (!formula) return unknown_code();
  if (in_interpreter) {
    const auto registers = saved_registers(slow_path);
    if (!registers || (checks.registers && checks.registers != registers)) return unknown_code();
    checks.registers = registers;
  }
  const bool untracked = is_untracked(slow_path);
  const auto add = [&](const Instruction& at, ap_ocaml_role role) {
    checks.points.push_back({.address = code.start + at.offset,
                             .role = untracked ? AP_OCAML_UNMARSHALLING : role,
                             .emulated = true,
                             .parameters = *formula});
  };
  add(jump, AP_OCAML_C_CHECK);
  add(way_back.back(), AP_OCAML_C_RESUME);
  return {};
}

// The slow path is `call caml_call_gc; jmp back`, and `back` follows the check.
std::optional<size_t> native_check_before(const Code& code, size_t return_offset) {
  constexpr size_t kCompareBytes = 3;
  const auto back = binary::decode(code.bytes, return_offset);
  if (!back || !back->is(ZYDIS_MNEMONIC_JMP) || !back->branch_target()) return std::nullopt;
  for (const size_t jump_bytes : {2, 6}) {
    const auto jump = check_at(code, *back->branch_target() - jump_bytes - kCompareBytes);
    if (jump && jump->branch_target() == return_offset - kCallBytes) return jump->offset;
  }
  return std::nullopt;
}

// Adds a point for each instruction of that kind, and returns their number.
size_t add_each(const Code& code, binary::AddressRange range, ZydisMnemonic mnemonic, ap_ocaml_role role,
                std::vector<CollectorPoint>& points) {
  const size_t before = points.size();
  for (auto step = binary::decode(code.bytes, range.start - code.start);
       step && code.start + step->offset < range.end; step = binary::decode(code.bytes, step->next())) {
    if (step->is(mnemonic))
      points.push_back(
          {.address = code.start + step->offset, .role = role, .emulated = mnemonic == ZYDIS_MNEMONIC_JB});
  }
  return points.size() - before;
}

}  // namespace

Result<RuntimeChecks> find_runtime_checks(const Code& code, const RuntimeFunctions& functions) {
  RuntimeChecks checks;
  size_t calls = 0, found = 0;
  for (size_t offset = 0; offset < code.bytes.size(); offset++) {
    const uint64_t address = code.start + offset;
    const bool in_interpreter = functions.interpreter.contains(address);
    const auto callee = callee_at(code, offset);
    if (callee == functions.small_dispatch && !functions.slow_path.contains(address)) calls++;
    if (callee == functions.allocate_large && in_interpreter)
      checks.points.push_back({.address = address, .role = AP_OCAML_INTERPRETER_LARGE, .emulated = true});
    const auto jump = check_at(code, offset);
    const size_t target = jump ? jump->branch_target().value_or(0) : 0;
    // Native checks are many, and lead straight to a call.
    if (!jump || callee_at(code, target)) continue;
    const std::vector<Instruction> slow_path = straight_path(code, target);
    if (slow_path.empty() || callee_at(code, slow_path.back().offset) != functions.small_dispatch) continue;
    if (auto added = add_runtime_check(code, *jump, slow_path, in_interpreter, checks); !added)
      return fail(added.error());
    found++;
  }
  if (found == 0 || calls != found || (functions.interpreter.start != 0 && !checks.registers))
    return unknown_code();
  return checks;
}

Result<std::vector<CollectorPoint>> find_native_checks(const Code& code, const DescriptorTable& table,
                                                       binary::AddressRange call_gc,
                                                       binary::AddressRange stubs) {
  // They are caml_alloc1, caml_alloc2, caml_alloc3 and caml_allocN.
  constexpr size_t kStubs = 4;
  std::vector<CollectorPoint> points;
  if (add_each(code, stubs, ZYDIS_MNEMONIC_JB, AP_OCAML_STUB_CHECK, points) != kStubs ||
      add_each(code, call_gc, ZYDIS_MNEMONIC_RET, AP_OCAML_NATIVE_RESUME, points) != 1) {
    return unknown_code();
  }
  for (const auto& [return_address, descriptor] : table.descriptors()) {
    if (descriptor.block_count == 0) continue;
    const size_t offset = return_address - code.start;
    const uint64_t callee = callee_at(code, offset - kCallBytes).value_or(0);
    if (stubs.contains(callee)) continue;
    const auto jump = callee == call_gc.start ? native_check_before(code, offset) : std::nullopt;
    if (!jump) return unknown_code();
    const uint64_t lone_bytes =
        descriptor.block_count == 1 ? table.words_of(descriptor, 0) * sizeof(uint64_t) : 0;
    points.push_back({.address = code.start + *jump,
                      .role = AP_OCAML_NATIVE_CHECK,
                      .emulated = true,
                      .parameters = {return_address, table.address_of_count(descriptor), lone_bytes}});
  }
  std::ranges::sort(points, {}, &CollectorPoint::address);
  return points;
}

std::vector<uint8_t> find_tags(const Code& code, const DescriptorTable& table, uint64_t return_address) {
  // The search for the headers gives up this far past the check, and the blocks then have no kind.
  constexpr size_t kLongestFilling = 4096;
  const Descriptor& descriptor = table.descriptors().at(return_address);
  std::vector<uint8_t> tags(descriptor.block_count);
  size_t left = tags.size(), offset = return_address - code.start;
  // The block at the highest address is filled first.
  for (size_t steps = 0; left > 0 && steps < kLongestFilling; steps++) {
    const auto step = binary::decode(code.bytes, offset);
    if (!step || step->is(ZYDIS_MNEMONIC_RET)) break;
    offset = step->is(ZYDIS_MNEMONIC_JMP) ? step->branch_target().value_or(code.bytes.size()) : step->next();
    if (!step->is(ZYDIS_MNEMONIC_MOV) || !step->has_memory(0) || !step->has_immediate(1) ||
        step->operands[0].mem.disp.value != -8) {
      continue;
    }
    const uint64_t header = step->operands[1].imm.value.u;
    if ((header >> 10) + 1 == table.words_of(descriptor, left - 1))
      tags[--left] = static_cast<uint8_t>(header);
  }
  if (left > 0) tags.clear();
  return tags;
}

}  // namespace allocprof::runtimes::ocaml
