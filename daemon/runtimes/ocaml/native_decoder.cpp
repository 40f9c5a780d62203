#include "daemon/runtimes/ocaml/native_decoder.h"

namespace allocprof::runtimes::ocaml {

SourcePosition NativeDecoder::place_by_symbol(uint64_t address) {
  const binary::ElfFile* file = context().module->file.get();
  if (!program_->symbols) program_->symbols.emplace(std::span(&file, 1));
  const std::string_view symbol = program_->symbols->find(address - 1);
  return {symbol.empty() ? "[OCaml code]" : name_of_symbol(symbol)};
}

const NativeProgram::ReturnPoint* NativeDecoder::find_return_point(uint64_t return_address,
                                                                   ProcessView& process) {
  const uint64_t address = return_address - context().bias;
  if (const auto known = program_->return_points.find(address); known != program_->return_points.end())
    return &known->second;
  const auto found = program_->table.descriptors().find(address);
  if (found == program_->table.descriptors().end()) return nullptr;

  NativeProgram::ReturnPoint point{found->second};
  const std::vector<uint8_t> tags = find_tags(program_->code, program_->table, address);
  point.blocks.resize(std::max<size_t>(point.descriptor.block_count, 1));
  for (size_t number = 0; number < point.blocks.size(); number++) {
    std::vector<SourcePosition> places = program_->table.places_of(point.descriptor, number);
    if (places.empty()) places.emplace_back();
    if (places.back().function.empty() || places.back().function == "<unknown>")
      places.back().function = place_by_symbol(address).function;
    if (!point.descriptor.module_has_lines && point.descriptor.block_count != 0)
      point.without_lines = places.back();
    for (const SourcePosition& place : places) point.blocks[number].frames.push_back(intern(place, process));
    point.blocks[number].kind = tags.empty() ? "block" : kind_of_block(tags[number]);
  }
  return &(program_->return_points[address] = std::move(point));
}

bool NativeDecoder::walk(const OcamlStack& stack, ProcessView& process, Frames& frames) {
  constexpr uint64_t kCallbackLink = 16;
  std::optional<uint64_t> pc = stack.head.pc, sp = stack.head.sp;
  const NativeProgram::ReturnPoint* point = nullptr;
  uint64_t point_pc = 0;
  for (size_t steps = 0; pc && sp && steps < 2 * kMaxFrames && frames.size() < kMaxFrames; steps++) {
    if (*sp == 0) return true;
    // Most frames of a deep stack are those of one recursion.
    if (std::exchange(point_pc, *pc) != *pc) point = find_return_point(*pc, process);
    if (point == nullptr) break;
    if (point->descriptor.frame_bytes == Descriptor::kCallback) {
      pc = stack.word_at(*sp + kCallbackLink + 8);
      sp = stack.word_at(*sp + kCallbackLink);
      continue;
    }
    // Further up, an allocation is one that ran a finaliser or a signal handler.
    if (steps > 0 || point->descriptor.block_count == 0) {
      for (const stacks::FrameId frame : point->blocks[0].frames) frames.push_back(frame);
    }
    *sp += point->descriptor.frame_bytes;
    pc = stack.word_at(*sp - 8);
  }
  return false;
}

void NativeDecoder::describe_native_block(const ap_ocaml_stack& stack, SampledBlock& block) {
  const NativeProgram::ReturnPoint* point = find_return_point(stack.pc, block.process);
  const size_t number = block.type_word % AP_OCAML_NATIVE_BLOCK;
  if (point == nullptr || number >= point->blocks.size()) return;
  block.frames = point->blocks[number].frames;
  block.type.name = point->blocks[number].kind;
  if (point->without_lines) advise_debug_flag(*point->without_lines, block.process);
}

}  // namespace allocprof::runtimes::ocaml
