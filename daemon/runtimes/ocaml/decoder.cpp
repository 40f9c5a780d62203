#include "daemon/runtimes/ocaml/decoder.h"

#include <algorithm>
#include <utility>

namespace allocprof::runtimes::ocaml {
namespace {

// Takes a structure from the front of the bytes. It is all zeros if they are too few.
template <class Head>
Head take_head(std::span<const std::byte>& bytes) {
  Head head{};
  if (bytes.size() >= sizeof head) std::memcpy(&head, bytes.data(), sizeof head);
  bytes = bytes.subspan(std::min(bytes.size(), sizeof head));
  return head;
}

}  // namespace

stacks::FrameId OcamlDecoder::intern(const SourcePosition& place, ProcessView& process) {
  return process.stacks.intern_named_frame(place.function, place.file, place.line);
}

void OcamlDecoder::advise_debug_flag(const SourcePosition& place, ProcessView& process) {
  for (const std::string_view built_in : {"caml_", "Stdlib", "Std_exit", "Camlinternal", "UnixLabels"}) {
    if (place.function.starts_with(built_in)) return;
  }
  process.notes.emplace_back("Some OCaml code has no source lines; compile and link it with -g.");
}

ap_ocaml_stack OcamlDecoder::read_stack(std::span<const std::byte> record, ProcessView& process,
                                        Frames& frames) {
  const auto head = take_head<ap_ocaml_stack>(record);
  frames.clear();
  if (!walk({head, record.first(std::min<size_t>(head.length, record.size()))}, process, frames)) {
    frames.push_back(stacks::kTruncatedFrame);
    if (!std::exchange(has_cut_a_stack_, true)) {
      process.notes.emplace_back(
          "Some OCaml stacks are cut short, so a deep recursion in a library, such as List.map on a long "
          "list, is charged to the library's line.");
    }
  }
  return head;
}

void OcamlDecoder::describe(SampledBlock& block) {
  if (!block.is_own) {
    if (block.unwound.empty() || bigarray_frames_.empty()) return;
    const uint64_t caller = block.unwound.front().address - context_.bias;
    if (std::ranges::none_of(bigarray_makers_, [&](auto maker) { return maker.contains(caller); })) return;
    block.frames.resize(1);
    block.frames.insert(block.frames.end(), bigarray_frames_.begin(), bigarray_frames_.end());
    block.type.name = "bigarray data";
    return;
  }
  if (!block.extra.empty()) latest_stack_ = read_stack(block.extra, block.process, latest_frames_);
  if ((block.type_word & AP_OCAML_NATIVE_BLOCK) != 0) {
    describe_native_block(latest_stack_, block);
  } else {
    block.type.name = kind_of_block(static_cast<uint8_t>(block.type_word));
  }
  block.frames.insert(block.frames.end(), latest_frames_.begin(), latest_frames_.end());
  if (block.frames.empty()) block.frames.push_back(intern({"[OCaml start-up]"}, block.process));
}

void OcamlDecoder::on_message(Message& message) {
  ProcessView& process = message.process;
  if (message.tag == AP_OCAML_BIGARRAY_STACK) {
    read_stack(message.bytes, process, bigarray_frames_);
    return;
  }
  const auto range = take_head<ap_ocaml_range>(message.bytes);
  if (message.tag == AP_OCAML_PROGRAM) {
    const std::string_view text(reinterpret_cast<const char*>(message.bytes.data()), message.bytes.size());
    on_program(range, text.substr(0, text.find('\0')), process);
  } else if (message.tag == AP_OCAML_CHECKS_UNUSED) {
    process.retired_roles = (uint64_t{2} << AP_OCAML_C_RESUME) - 1;
    process.notes.emplace_back(
        "Small OCaml blocks are sampled with watchpoints, so any site may be short by a sample or two beyond "
        "its error bar; --exact counts them all.");
  }
}

}  // namespace allocprof::runtimes::ocaml
