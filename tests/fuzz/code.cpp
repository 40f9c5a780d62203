// Machine code, and the two bytecodes of unwind rules.
#include "daemon/binary/cfi_program.h"
#include "daemon/binary/code_rules.h"
#include "daemon/binary/exits.h"
#include "daemon/binary/function_flow.h"
#include "daemon/binary/probe_site.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/interpreter/machine_code.h"
#include "daemon/runtimes/ocaml/header_formula.h"
#include "tests/fuzz/target.h"

namespace allocprof::fuzz {
namespace {

using namespace std::string_literals;

const binary::Registers kSomeRegisters{.values = {1, 0, ~0ULL, 1ULL << 63}, .known = binary::Registers::kAll};
std::optional<uint64_t> some_word(uint64_t at) { return at % 16 == 0 ? std::optional(~at) : std::nullopt; }

Seeds function_seeds() {
  Seeds seeds;
  const auto file = elf_from(bytes_of(sample("dwarf5.so")));
  file->for_each_symbol([&](const binary::Symbol& symbol) {
    if (symbol.is_function && symbol.is_exported)
      seeds.emplace_back(text_of(file->read(symbol.address, symbol.size).value()));
  });
  // test rdi; je; push rbp; mov rbp, rsp; sub rsp, 32; call; leave; ret
  seeds.push_back("\x48\x85\xff\x74\x0e\x55\x48\x89\xe5\x48\x83\xec\x20\xe8\1\0\0\0\xc9\xc3"s);
  seeds.push_back("\x48\xc7\xc0\x0f\0\0\0\x0f\x05\xc3"s);  // rt_sigreturn
  return seeds;
}

bool run_function(Bytes code) {
  const auto file = elf_around(code);
  const binary::Symbol function{"function", kSegmentAddress, code.size(), true};
  bool has_site = false;
  for (const binary::ProbeNeeds& needs : {binary::ProbeNeeds{2, true, false}, {1, false, true}}) {
    const auto site = binary::choose_probe_site(*file, function, needs);
    require(!site || site->address - kSegmentAddress < code.size(), "a probe lies in its function");
    has_site |= site.has_value();
  }
  for (const uint64_t address : {kSegmentAddress, kSegmentAddress + code.size() / 2}) {
    binary::follows_call(*file, address);
    binary::signal_return_rule(*file, address);
    if (const auto rule = binary::rule_from_epilogue(*file, address, address != kSegmentAddress))
      binary::apply(*rule, kSomeRegisters, some_word);
  }
  const auto any_callee = [](const binary::Instruction& call) {
    return binary::Callee{.is_allocator = call.offset % 2 == 0, .sizes = 1};
  };
  for (const auto& [return_address, flow] : binary::follow_function(code, kSegmentAddress, any_callee).calls)
    require(return_address - kSegmentAddress <= code.size(), "a call lies in its function");
  binary::ExitFinder finder(*file);
  finder.forwards_to(kSegmentAddress);
  for (const uint64_t exit : finder.find(function).value_or(binary::Exits{}).returns)
    require(exit - kSegmentAddress < code.size(), "an exit lies in the file");
  (void)runtimes::exit_points(*file, function, 1);
  const runtimes::interpreter::MachineCode reader(*file, {});
  reader.disassemble({kSegmentAddress, kSegmentAddress + code.size()});
  reader.references({0xe8}, kSegmentAddress);
  return has_site;
}

// lea rax, [rdi * 4 + 0x400]; shl rax, 10; mov [rdx], rax
Seeds header_seeds() { return {"\x48\x8d\x04\xbd\0\4\0\0\x48\xc1\xe0\x0a\x48\x89\x02"s}; }

bool run_header(Bytes code) {
  std::vector<binary::Instruction> path;
  for (size_t at = 0; const auto instruction = binary::decode(code, at); at = instruction->next())
    path.push_back(*instruction);
  return runtimes::ocaml::header_formula(path).has_value();
}

// The alignments and the distance, then a CIE's instructions and an FDE's.
Seeds cfi_seeds() {
  return {packed(uint64_t{1}, int64_t{-8}, uint64_t{9}) + framed("\x0c\x07\x08\x90\x01") +
          "\x41\x0e\x10\x86\x02\x0a\x43\x0d\x06\x0b\x10\x03\x02\x77\x08\x0f\x03\x77\x10\x06"};
}

bool run_cfi(Bytes bytes) {
  binary::ByteReader input(bytes);
  binary::CfiProgram program{input.read<uint64_t>(), input.read<int64_t>()};
  const auto distance = input.read<uint64_t>();
  program.common_instructions = input.take(input.read<uint16_t>());
  program.instructions = input.take(input.remaining());
  const auto rule = binary::run_cfi_program(program, distance);
  if (rule) binary::apply(*rule, kSomeRegisters, some_word);
  return rule.has_value();
}

// The CFA in a PLT.
Seeds expression_seeds() { return {"\x77\x08\x80\0\x3f\x1a\x3b\x2a\x33\x24\x22"s}; }

bool run_expression(Bytes input) { return binary::evaluate(input, 0, kSomeRegisters, some_word).has_value(); }

constexpr Part kCodeParts[] = {{function_seeds, run_function},
                               {header_seeds, run_header},
                               {cfi_seeds, run_cfi},
                               {expression_seeds, run_expression}};

}  // namespace

const FuzzTarget kCode{"code", [] { return seeds_of(kCodeParts); },
                       [](Bytes input) { return run_one_of(kCodeParts, input); }};

}  // namespace allocprof::fuzz
