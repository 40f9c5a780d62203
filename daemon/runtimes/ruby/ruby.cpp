// Ruby: recognises libruby, checks it against the layout of its version, and finds where to probe it.
#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "bpf/ruby.skel.h"
#include "daemon/runtimes/ruby/decoder.h"
#include "daemon/runtimes/ruby/probe_points.h"
#include "daemon/runtimes/ruby/versions.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace ruby {
namespace {

using interpreter::MachineCode;
using interpreter::MachineInstruction;

using interpreter::LayoutCheck;

// A build's options can move fields, so these small functions must agree with the version's row.
std::vector<LayoutCheck> frame_checks(const ap_ruby_offsets& at) {
  const auto& body = at.rb_iseq_constant_body;
  return {{"rb_gc_count", {at.rb_vm_t.objspace, at.rb_objspace_t.profile_count}},
          {"rb_iseq_path", {at.rb_iseq_t.body, body.location_pathobj}},
          {"rb_iseq_label", {at.rb_iseq_t.body, body.location_label}},
          {"rb_iseq_insns_info_encode_positions", {body.insns_info_size, body.insns_info_succ_index_table}},
          {"rb_vm_get_ruby_level_next_cfp",
           {at.rb_execution_context_t.vm_stack_size, at.rb_control_frame_t.ep, at.rb_control_frame_t.size}},
          {"rb_id2str", {at.tLAST_OP_ID}}};
}

// The probes on objects rely on these too, and on the size of a page and a slot.
std::vector<LayoutCheck> object_checks(const ap_ruby_offsets& at) {
  constexpr uint64_t kPageMask = 0x3fff, kDivideBySlot = 0xcccccccccccccccd;
  constexpr uint64_t kSharedRootFlag = 0x20000, kArrayCapacity = 0x18;
  return {{"rb_objspace_marked_object_p", {kPageMask, kDivideBySlot, at.heap_page.mark_bits}},
          {"rb_ary_detransient", {kSharedRootFlag, kArrayCapacity}},
          {"rb_mod_name", {at.RClass.ptr, at.rb_classext_t.iv_tbl}}};
}

constexpr std::string_view kFrameSymbols[] = {
    "ruby_current_vm_ptr",   "rb_vm_exec",          "rb_newobj",
    "rb_sym_all_symbols",    "rb_vm_insn_len_info", "rb_vm_insn_name_base",
    "rb_vm_insn_name_offset"};
constexpr std::string_view kLoadSymbols[] = {"rb_require_string", "rb_load", "dln_load",
                                             "rb_file_absolute_path"};
constexpr std::string_view kObjectSymbols[] = {"rb_mv_generic_ivar", "rb_ec_ary_new_from_values"};

std::vector<std::string_view> wanted_symbols() {
  std::set<std::string_view> names{"ruby_version"};
  using Names = std::span<const std::string_view>;
  for (const Names list :
       {Names(kFrameSymbols), Names(kLoadSymbols), Names(kObjectSymbols), Names(kAllocators)})
    names.insert(list.begin(), list.end());
  for (const auto checks : {frame_checks, object_checks}) {
    for (const LayoutCheck& check : checks({})) names.insert(check.function);
  }
  return {names.begin(), names.end()};
}

// The table of handlers is the only run of pointers into one function that has one for each instruction.
std::vector<uint64_t> find_handlers(const MachineCode& code, size_t instruction_count) {
  constexpr uint64_t kLargestTable = uint64_t{16} << 20;
  const auto section = code.file().find_section(".rela.dyn");
  if (!section || section->size > kLargestTable) return {};
  std::vector<Elf64_Rela> all(section->size / sizeof(Elf64_Rela));
  if (!code.file().read_into(section->offset, std::as_writable_bytes(std::span(all)))) return {};
  const auto [start, end] = code.file().code_range();
  std::vector<uint64_t> run;
  for (size_t at = 0; at < all.size(); at++) {
    const auto target = static_cast<uint64_t>(all[at].r_addend);
    const bool is_code = ELF64_R_TYPE(all[at].r_info) == R_X86_64_RELATIVE && target >= start && target < end;
    if (!is_code || (at > 0 && all[at].r_offset != all[at - 1].r_offset + 8)) run.clear();
    if (is_code) run.push_back(target);
    if (run.size() < instruction_count) continue;
    const auto [lowest, highest] = std::ranges::minmax(run);
    if (const auto rule = code.rule_at(highest); rule && rule->function_start <= lowest) return run;
    run.erase(run.begin());
  }
  return {};
}

// Gives the return addresses of the calls that a handler can make before it jumps to the next handler.
std::vector<uint64_t> calls_from(uint64_t handler, const std::vector<MachineInstruction>& loop) {
  std::vector<uint64_t> calls, pending{handler};
  std::vector<bool> seen(loop.size());
  while (!pending.empty()) {
    auto instruction = std::ranges::lower_bound(loop, pending.back(), {}, &MachineInstruction::address);
    const bool is_in_loop = instruction != loop.end() && instruction->address == pending.back();
    pending.pop_back();
    for (; is_in_loop && instruction + 1 != loop.end() && !seen[instruction - loop.begin()]; ++instruction) {
      seen[instruction - loop.begin()] = true;
      if (instruction->name == "call") calls.push_back(instruction[1].address);
      if (instruction->name.starts_with('j')) pending.push_back(instruction->target());
      if (instruction->name == "jmp" || instruction->name == "ret") break;
    }
  }
  return calls;
}

Result<Instructions> read_instructions(const MachineCode& code, const std::vector<uint64_t>& handlers) {
  const size_t count = handlers.size();
  if (count == 0 || code.symbol("rb_vm_insn_len_info").size != count)
    return fail("its table of instructions was not found");
  const uint64_t names = code.symbol("rb_vm_insn_name_base").address,
                 offsets = code.symbol("rb_vm_insn_name_offset").address,
                 lengths = code.symbol("rb_vm_insn_len_info").address;
  const std::vector<MachineInstruction> loop = code.disassemble(code.function_at(handlers.front()));
  Instructions instructions;
  // The second half are the same again, for when a tracer is on.
  for (size_t number = 0; number < count / 2; number++) {
    const std::string name =
        code.string_at(names + static_cast<uint16_t>(code.word_at(offsets + 2 * number)));
    const auto words = static_cast<uint8_t>(code.word_at(lengths + number));
    for (const uint64_t handler : {handlers[number], handlers[number + count / 2]})
      instructions.add(handler, name, words, calls_from(handler, loop));
  }
  return instructions;
}

// The first variable of the file's own that the function names, as opposed to a slot of the linker's.
uint64_t first_variable(const MachineCode& code, std::string_view function) {
  const auto slots = code.file().find_section(".got").value_or(binary::Section{});
  for (const MachineInstruction& instruction : code.disassemble(function)) {
    if (instruction.name == "mov" && instruction.second.is_relative &&
        instruction.second.value - slots.address >= slots.size)
      return instruction.second.value;
  }
  return 0;
}

// What the allocator passes to __tls_get_addr for the thread's context.
uint64_t find_tls_index(const MachineCode& code) {
  for (const MachineInstruction& instruction : code.disassemble("rb_newobj")) {
    if (instruction.name == "lea" && instruction.second.is_relative) return instruction.second.value;
  }
  return 0;
}

// The probes on objects are placed all or none: with a death unseen, every object would look like a leak.
Result<> add_object_points(const MachineCode& code, const ap_ruby_layout& layout, Collector& collector) {
  auto sound = code.require(kObjectSymbols).and_then([&] { return code.require(kAllocators); }).and_then([&] {
    return code.check(object_checks(layout.at));
  });
  if (!sound) return sound;
  if (layout.classpath == 0) return fail("the names of its classes were not found");
  Points all;
  for (const auto find : {find_slot_points, find_body_points, find_collector_points}) {
    const Result<Points> points = find(code);
    if (!points) return fail(points.error());
    all.insert(all.end(), points->begin(), points->end());
  }
  collector.points.insert(collector.points.end(), all.begin(), all.end());
  collector.backing_functions = find_body_backing(code);
  collector.tagged_name = "ruby-bodies";
  collector.parameters[AP_RUBY_LITERAL_START] = code.symbol("rb_ec_wb_protected_newobj_of").address;
  collector.parameters[AP_RUBY_LITERAL_SIZE] = code.symbol("rb_ec_wb_protected_newobj_of").size;
  return {};
}

Result<const Version*> find_version(std::string_view full_name) {
  std::vector<std::string_view> known;
  for (const Version& version : kVersions) {
    if (full_name.substr(0, full_name.rfind('.')) == version.name) return &version;
    known.push_back(version.name);
  }
  return fail(fmt::format("only {} is supported", fmt::join(known, " or ")));
}

// The frames need only the layout. Each kind of probe that is not found costs what it would have seen, and no
// more.
Result<Collector> examine(const MachineCode& code, std::string_view version_name,
                          std::vector<std::string>& gaps) {
  const auto version = find_version(version_name);
  if (!version) return fail(version.error());
  const ap_ruby_offsets& at = (*version)->offsets;
  if (auto sound = code.require(kFrameSymbols).and_then([&] { return code.check(frame_checks(at)); }); !sound)
    return fail(sound.error());
  const std::vector<uint64_t> handlers = find_handlers(code, (*version)->instruction_count);
  auto instructions = read_instructions(code, handlers);
  if (!instructions) return fail(instructions.error());

  // The first field that rb_sym_all_symbols reads is str_sym, the second word of the table of symbols.
  const uint64_t tls_index = find_tls_index(code), str_sym = first_variable(code, "rb_sym_all_symbols");
  if (tls_index == 0 || str_sym == 0) return fail("its variables were not found");
  const ap_ruby_layout layout{.ruby_current_ec = tls_index,
                              .ruby_current_vm_ptr = code.symbol("ruby_current_vm_ptr").address,
                              .ruby_global_symbols = str_sym - 8,
                              .classpath = first_variable(code, "rb_mod_name"),
                              .loop_frame_bytes = static_cast<uint64_t>(
                                  code.rule_at(handlers.front()).value_or(binary::UnwindRule{}).cfa_offset),
                              .at = at};
  Collector collector{
      .name = "ruby",
      .object = embedded_object(ruby_bpf__elf_bytes),
      .make_decoder = decoder_factory({std::move(*instructions), code.symbol("rb_vm_exec").range()}),
      .layout = layout_bytes(layout)};

  const std::string& path = code.file().path();
  if (const auto added = add_object_points(code, layout, collector); !added) {
    gaps.push_back(fmt::format(
        "The objects and pauses of the Ruby in {} are not seen, only what it gets from malloc: {}.", path,
        added.error().message));
  }
  if (const auto loads = code.require(kLoadSymbols).and_then([&] { return find_load_points(code); })) {
    collector.points.insert(collector.points.end(), loads->begin(), loads->end());
  } else {
    gaps.push_back(fmt::format(
        "What the Ruby in {} allocates to load a file is charged to the line that asks for it: {}.", path,
        loads.error().message));
  }
  return collector;
}

}  // namespace
}  // namespace ruby

namespace {

void recognise_ruby(const binary::ElfFile& file, Findings& findings) {
  if (file.find_symbols({"ruby_version", "ruby_init"}).size() != 2) return;
  const interpreter::MachineCode code(file, ruby::wanted_symbols());
  const std::string version = printable(code.string_at(code.symbol("ruby_version").address));
  auto collector = ruby::examine(code, version, findings.gaps);
  if (collector) return findings.collectors.push_back(std::move(*collector));
  findings.gaps.push_back(
      fmt::format("Ruby {} in {} is profiled with native frames alone, and without its objects: {}.", version,
                  file.path(), collector.error().message));
}

}  // namespace

Runtime ruby_runtime() {
  return {.recognise = recognise_ruby,
          .traits = {.wrapper_prefixes = {"ruby_x", "objspace_x"},
                     .internal_files = {"<internal:"},
                     // RubyGems gives its own files names such as "<internal:/usr/lib/ruby/...>".
                     .ordinary_files = {"<internal:/"},
                     .collected_heaps = {"ruby"}}};
}

}  // namespace allocprof::runtimes
