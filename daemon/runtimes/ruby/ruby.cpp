// Ruby: recognises libruby, checks it against the layout of its version, and finds where to probe it.
#include <elf.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "bpf/collector/script_probes.h"
#include "bpf/ruby.skel.h"
#include "daemon/runtimes/ruby/decoder.h"
#include "daemon/runtimes/ruby/probe_points.h"
#include "daemon/runtimes/runtime.h"

namespace allocprof::runtimes {
namespace ruby {
namespace {

using script::MachineCode;
using script::Step;

constexpr size_t kInstructionCount = 202;

// The kernel programs rely on these offsets, and each of these functions shows some of them.
struct LayoutCheck {
  std::string_view function;
  std::vector<uint64_t> numbers;
};

std::vector<LayoutCheck> layout_checks() {
  return {{"rb_gc_count", {0x450, 0x1b8}},
          {"rb_objspace_marked_object_p", {0x3fff, 0xcccccccccccccccd, 0x78}},
          {"rb_iseq_path", {0x10, 0x40}},
          {"rb_iseq_label", {0x10, 0x50}},
          {"rb_iseq_insns_info_encode_positions", {0x88, 0x90}},
          {"rb_vm_get_ruby_level_next_cfp", {0x8, 0x20, 0x40}},
          {"rb_id2str", {0xa9}},
          {"rb_ary_detransient", {0x20000, 0x18}},
          {"rb_mod_name", {0x18, 0x8}}};
}

std::vector<std::string_view> needed_symbols() {
  std::vector<std::string_view> names{"ruby_version",
                                      "ruby_current_vm_ptr",
                                      "rb_vm_exec",
                                      "rb_sym_all_symbols",
                                      "rb_require_string",
                                      "rb_load",
                                      "dln_load",
                                      "rb_file_absolute_path",
                                      "rb_mv_generic_ivar",
                                      "rb_ec_ary_new_from_values",
                                      "rb_vm_insn_len_info",
                                      "rb_vm_insn_name_base",
                                      "rb_vm_insn_name_offset"};
  names.insert(names.end(), std::begin(kAllocators), std::end(kAllocators));
  for (const LayoutCheck& check : layout_checks()) names.push_back(check.function);
  return names;
}

// The table of handlers is the only run of this many pointers into one function.
std::vector<uint64_t> find_handlers(const MachineCode& code) {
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
    if (run.size() < kInstructionCount) continue;
    const auto [lowest, highest] = std::ranges::minmax(run);
    if (const auto rule = code.rule_at(highest); rule && rule->function_start <= lowest) return run;
    run.erase(run.begin());
  }
  return {};
}

// Where the calls return to that a handler can make before it jumps, through the code, to the next handler.
std::vector<uint64_t> calls_from(uint64_t handler, const std::vector<Step>& loop) {
  std::vector<uint64_t> calls, pending{handler};
  std::vector<bool> seen(loop.size());
  while (!pending.empty()) {
    auto step = std::ranges::lower_bound(loop, pending.back(), {}, &Step::address);
    const bool is_in_loop = step != loop.end() && step->address == pending.back();
    pending.pop_back();
    for (; is_in_loop && step + 1 != loop.end() && !seen[step - loop.begin()]; ++step) {
      seen[step - loop.begin()] = true;
      if (step->name == "call") calls.push_back(step[1].address);
      if (step->name.starts_with('j')) pending.push_back(step->target());
      if (step->name == "jmp" || step->name == "ret") break;
    }
  }
  return calls;
}

Result<Instructions> read_instructions(const MachineCode& code, const std::vector<uint64_t>& handlers) {
  if (handlers.empty() || code.symbol("rb_vm_insn_len_info").size != kInstructionCount)
    return fail("its table of instructions was not found");
  const uint64_t names = code.symbol("rb_vm_insn_name_base").address,
                 offsets = code.symbol("rb_vm_insn_name_offset").address,
                 lengths = code.symbol("rb_vm_insn_len_info").address;
  const std::vector<Step> loop = code.steps(code.function_at(handlers.front()));
  Instructions instructions;
  // The second half are the same again, for when a tracer is on.
  for (size_t number = 0; number < kInstructionCount / 2; number++) {
    const std::string name =
        code.string_at(names + static_cast<uint16_t>(code.word_at(offsets + 2 * number)));
    const auto words = static_cast<uint8_t>(code.word_at(lengths + number));
    for (const uint64_t handler : {handlers[number], handlers[number + kInstructionCount / 2]})
      instructions.add(handler, name, words, calls_from(handler, loop));
  }
  return instructions;
}

// The first variable of the file's own that the function names, as opposed to a slot of the linker's.
uint64_t first_variable(const MachineCode& code, std::string_view function) {
  const auto slots = code.file().find_section(".got").value_or(binary::Section{});
  for (const Step& step : code.steps(function)) {
    if (step.name == "mov" && step.second.is_relative && step.second.value - slots.address >= slots.size)
      return step.second.value;
  }
  return 0;
}

// What the allocator passes to __tls_get_addr for the thread's context.
uint64_t find_tls_index(const MachineCode& code) {
  for (const Step& step : code.steps("rb_newobj")) {
    if (step.name == "lea" && step.second.is_relative) return step.second.value;
  }
  return 0;
}

Result<Collector> examine(const MachineCode& code) {
  if (const auto missing = code.first_missing_symbol()) return fail(fmt::format("it lacks {}", *missing));
  for (const auto& [function, numbers] : layout_checks()) {
    if (!code.uses(function, numbers)) return fail(fmt::format("{} shows another layout", function));
  }
  Collector collector{.name = "ruby",
                      .object = embedded_object(ruby_bpf__elf_bytes),
                      .carvers = find_body_carvers(code),
                      .interpreter = AP_RUBY,
                      .tagged_name = "ruby-bodies"};
  for (const auto find : {find_slot_points, find_body_points, find_collector_points, find_load_points}) {
    const Result<Points> points = find(code);
    if (!points) return fail(points.error());
    collector.points.insert(collector.points.end(), points->begin(), points->end());
  }
  const std::vector<uint64_t> handlers = find_handlers(code);
  auto instructions = read_instructions(code, handlers);
  if (!instructions) return fail(instructions.error());

  const uint64_t tls_index = find_tls_index(code), class_path_id = first_variable(code, "rb_mod_name"),
                 symbol_table = first_variable(code, "rb_sym_all_symbols");
  if (tls_index == 0 || class_path_id == 0 || symbol_table == 0) return fail("its variables were not found");
  auto& parameters = collector.parameters;
  parameters[AP_RUBY_TLS_INDEX] = tls_index;
  parameters[AP_RUBY_VM] = code.symbol("ruby_current_vm_ptr").address;
  parameters[AP_RUBY_SYMBOL_NAMES] = symbol_table + 8;
  parameters[AP_RUBY_CLASS_PATH_ID] = class_path_id;
  parameters[AP_RUBY_LOOP_FRAME_BYTES] =
      code.rule_at(handlers.front()).value_or(binary::UnwindRule{}).cfa_offset;
  parameters[AP_RUBY_LITERAL_START] = code.symbol("rb_ec_wb_protected_newobj_of").address;
  parameters[AP_RUBY_LITERAL_SIZE] = code.symbol("rb_ec_wb_protected_newobj_of").size;
  collector.make_decoder = decoder_factory({std::move(*instructions), code.symbol("rb_vm_exec").range()});
  return collector;
}

}  // namespace
}  // namespace ruby

namespace {

void recognise_ruby(const binary::ElfFile& file, Findings& findings) {
  if (file.find_symbols({"ruby_version", "ruby_init"}).size() != 2) return;
  const script::MachineCode code(file, ruby::needed_symbols());
  const std::string version = printable(code.string_at(code.symbol("ruby_version").address));
  auto collector = version.starts_with("3.1.") ? ruby::examine(code) : fail("only 3.1 is supported");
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
