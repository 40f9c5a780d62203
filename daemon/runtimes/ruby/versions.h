// The versions of Ruby whose frames allocprof can walk. A version is one row here. Ruby installs no headers
// for these structures, so each build's machine code is checked against its row instead.
#pragma once

#include <cstddef>
#include <string_view>

#include "bpf/runtimes/ruby/ruby_events.h"

namespace allocprof::runtimes::ruby {

struct Version {
  std::string_view name;         // The start of ruby_version, without the patch level.
  size_t instruction_count = 0;  // VM_INSTRUCTION_SIZE
  ap_ruby_offsets offsets{};
};

inline constexpr Version kVersions[] = {
    {"3.1",
     202,
     {.rb_execution_context_t = {.vm_stack = 0, .vm_stack_size = 8, .cfp = 16, .tag = 24},
      .rb_vm_tag = {.buf_sp = 32},
      .rb_control_frame_t = {.pc = 0, .iseq = 16, .ep = 32, .size = 64},
      .rb_iseq_t = {.body = 16},
      .rb_iseq_constant_body = {.iseq_size = 4,
                                .iseq_encoded = 8,
                                .location_pathobj = 64,
                                .location_label = 80,
                                .insns_info_body = 120,
                                .insns_info_size = 136,
                                .insns_info_succ_index_table = 144},
      .iseq_insn_info_entry = {.size = 12},
      .rb_method_entry_t = {.def = 16},
      .rb_method_definition_t = {.original_id = 32},
      .rb_symbols_t = {.ids = 16},
      .rb_vm_t = {.objspace = 1104},
      .rb_objspace_t = {.flags = 16, .profile_count = 440},
      .heap_page = {.mark_bits = 120, .uncollectible_bits = 176},
      .RString = {.as_ary = 16},
      .RClass = {.super = 16, .ptr = 24},
      .rb_classext_t = {.iv_tbl = 8},
      .st_table = {.entries_start = 32},
      .tLAST_OP_ID = 0xa9}},
};

}  // namespace allocprof::runtimes::ruby
