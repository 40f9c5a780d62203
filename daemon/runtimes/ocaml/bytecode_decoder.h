// Unwinds the stacks of OCaml's bytecode interpreter, and names their frames from the program's file. The
// native stack shows only the interpreter's loop.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/runtimes/ocaml/bytecode_file.h"
#include "daemon/runtimes/ocaml/decoder.h"

namespace allocprof::runtimes::ocaml {

class BytecodeDecoder : public OcamlDecoder {
 public:
  using OcamlDecoder::OcamlDecoder;

  std::unique_ptr<Decoder> fork() const override { return std::make_unique<BytecodeDecoder>(*this); }

 private:
  // Shared with forked children.
  struct Program {
    std::optional<BytecodeFile> file;
    absl::flat_hash_map<uint64_t, stacks::FrameId> frames;  // By offset, plus one for an allocation.
  };

  bool walk(const OcamlStack& stack, ProcessView& process, Frames& frames) override;
  void on_program(ap_ocaml_range code, std::string_view path, ProcessView& process) override;
  stacks::FrameId frame_at(uint64_t offset, bool is_allocation, ProcessView& process);

  ap_ocaml_range code_{};
  std::shared_ptr<Program> program_;
};

}  // namespace allocprof::runtimes::ocaml
