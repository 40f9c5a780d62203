// Reads from a file's machine code what each call in a stack does with its size and its result, which is the
// evidence that base/call_flow.h describes. It uses only the unwind tables and the names of imports, so a
// stripped file gives the same answers as one with symbols.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/binary/elf_file.h"
#include "daemon/binary/function_flow.h"
#include "daemon/binary/unwind_table.h"

namespace allocprof::binary {

class CallFlowReader {
 public:
  explicit CallFlowReader(std::shared_ptr<const ElfFile> file);

  // The offset is that of a call's last byte, as in a stack. Any other gives a flow that is not known.
  CallFlow find(uint64_t file_offset);

 private:
  std::optional<Instruction> instruction_at(uint64_t address) const;
  bool uses_result(uint64_t return_address) const;
  FunctionFlow follow(AddressRange function, bool with_callees);
  Callee callee_of(const Instruction& branch, bool may_follow);
  Callee callee_in_slot(const Instruction& branch);

  std::shared_ptr<const ElfFile> file_;
  UnwindTable unwind_table_;
  std::optional<std::map<uint64_t, std::string>> imports_;  // By the address of the slot.
  std::map<uint64_t, FunctionFlow> functions_;
  std::map<uint64_t, Callee> callees_;
};

}  // namespace allocprof::binary
