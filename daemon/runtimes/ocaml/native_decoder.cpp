#include "daemon/runtimes/ocaml/native_decoder.h"

namespace allocprof::runtimes::ocaml {

Place NativeDecoder::place_by_symbol(uint64_t address) {
  const binary::ElfFile* file = context().module->file.get();
  if (!program_->symbols) program_->symbols.emplace(std::span(&file, 1));
  const std::string_view symbol = program_->symbols->find(address - 1);
  return {symbol.empty() ? "[OCaml code]" : name_of_symbol(symbol)};
}

const NativeProgram::Site* NativeDecoder::find_site(uint64_t return_address, ProcessView& process) {
  const uint64_t address = return_address - context().bias;
  if (const auto known = program_->sites.find(address); known != program_->sites.end()) return &known->second;
  const auto found = program_->table.descriptors().find(address);
  if (found == program_->table.descriptors().end()) return nullptr;

  NativeProgram::Site site{found->second};
  const std::vector<uint8_t> tags = find_tags(program_->code, program_->table, address);
  site.blocks.resize(std::max<size_t>(site.descriptor.block_count, 1));
  for (size_t number = 0; number < site.blocks.size(); number++) {
    std::vector<Place> places = program_->table.places_of(site.descriptor, number);
    if (places.empty()) places.emplace_back();
    if (places.back().function.empty() || places.back().function == "<unknown>")
      places.back().function = place_by_symbol(address).function;
    if (!site.descriptor.module_has_lines && site.descriptor.block_count != 0)
      site.without_lines = places.back();
    for (const Place& place : places) site.blocks[number].frames.push_back(intern(place, process));
    site.blocks[number].kind = tags.empty() ? "block" : kind_of_block(tags[number]);
  }
  return &(program_->sites[address] = std::move(site));
}

bool NativeDecoder::walk(const OcamlStack& stack, ProcessView& process, Frames& frames) {
  constexpr uint64_t kCallbackLink = 16;
  std::optional<uint64_t> pc = stack.head.pc, sp = stack.head.sp;
  const NativeProgram::Site* site = nullptr;
  uint64_t site_pc = 0;
  for (size_t steps = 0; pc && sp && steps < 2 * kMaxFrames && frames.size() < kMaxFrames; steps++) {
    if (*sp == 0) return true;
    // Most frames of a deep stack are those of one recursion.
    if (std::exchange(site_pc, *pc) != *pc) site = find_site(*pc, process);
    if (site == nullptr) break;
    if (site->descriptor.frame_bytes == Descriptor::kCallback) {
      pc = stack.word_at(*sp + kCallbackLink + 8);
      sp = stack.word_at(*sp + kCallbackLink);
      continue;
    }
    // Further up, an allocation is one that ran a finaliser or a signal handler.
    if (steps > 0 || site->descriptor.block_count == 0) {
      for (const stacks::FrameId frame : site->blocks[0].frames) frames.push_back(frame);
    }
    *sp += site->descriptor.frame_bytes;
    pc = stack.word_at(*sp - 8);
  }
  return false;
}

void NativeDecoder::describe_native_block(const ap_ocaml_stack& stack, Sighting& sighting) {
  const NativeProgram::Site* site = find_site(stack.pc, sighting.process);
  const size_t number = sighting.type_word % AP_OCAML_NATIVE_BLOCK;
  if (site == nullptr || number >= site->blocks.size()) return;
  sighting.frames = site->blocks[number].frames;
  sighting.type = site->blocks[number].kind;
  if (site->without_lines) advise_debug_flag(*site->without_lines, sighting.process);
}

}  // namespace allocprof::runtimes::ocaml
