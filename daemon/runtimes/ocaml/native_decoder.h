// Unwinds and names the stacks of native OCaml code, by its frame descriptors.
#pragma once

#include "daemon/binary/symbol_table.h"
#include "daemon/runtimes/ocaml/decoder.h"
#include "daemon/runtimes/ocaml/limit_checks.h"

namespace allocprof::runtimes::ocaml {

// What is known of one program. All the processes that run it share this.
struct NativeProgram {
  struct Block {
    std::vector<stacks::FrameId> frames;
    std::string_view kind;
  };
  struct ReturnPoint {
    Descriptor descriptor;
    std::vector<Block> blocks;  // A call has exactly one.
    std::optional<SourcePosition> without_lines;
  };

  Code code;
  DescriptorTable table;
  std::optional<binary::SymbolTable> symbols;  // Read when a frame has no names of its own.
  absl::flat_hash_map<uint64_t, ReturnPoint> return_points;
};

class NativeDecoder : public OcamlDecoder {
 public:
  NativeDecoder(DecoderContext context, std::vector<binary::AddressRange> bigarray_makers,
                std::shared_ptr<NativeProgram> program)
      : OcamlDecoder(std::move(context), std::move(bigarray_makers)), program_(std::move(program)) {}

  std::unique_ptr<Decoder> fork() const override { return std::make_unique<NativeDecoder>(*this); }

 private:
  bool walk(const OcamlStack& stack, ProcessView& process, Frames& frames) override;
  void describe_native_block(const ap_ocaml_stack& stack, SampledBlock& block) override;
  const NativeProgram::ReturnPoint* find_return_point(uint64_t return_address, ProcessView& process);
  SourcePosition place_by_symbol(uint64_t address);

  std::shared_ptr<NativeProgram> program_;
};

}  // namespace allocprof::runtimes::ocaml
