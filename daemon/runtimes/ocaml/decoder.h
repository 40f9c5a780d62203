// Turns a copy of an OCaml stack into frames, and a block's tag into its type. This is the part that the
// decoders for bytecode and for native code share.
#pragma once

#include <cstring>

#include "bpf/runtimes/ocaml/ocaml_events.h"
#include "daemon/runtimes/collector.h"
#include "daemon/runtimes/ocaml/names.h"

namespace allocprof::runtimes::ocaml {

struct OcamlStack {
  ap_ocaml_stack head{};
  std::span<const std::byte> bytes;

  std::optional<uint64_t> word_at(uint64_t address) const {
    const uint64_t offset = address - head.sp;
    uint64_t word = 0;
    if (offset >= bytes.size() || bytes.size() - offset < sizeof word) return std::nullopt;
    std::memcpy(&word, &bytes[offset], sizeof word);
    return word;
  }
};

class OcamlDecoder : public Decoder {
 public:
  // Deep recursion is common in OCaml, and every depth is a new stack for the daemon to keep.
  static constexpr size_t kMaxFrames = 256;

  // `bigarray_makers` are functions, as linked.
  OcamlDecoder(DecoderContext context, std::vector<binary::AddressRange> bigarray_makers)
      : context_(std::move(context)), bigarray_makers_(std::move(bigarray_makers)) {}

  void describe(SampledBlock& block) final;
  void on_message(Message& message) final;

 protected:
  using Frames = std::vector<stacks::FrameId>;

  // Appends the frames, innermost first. Stops soon after kMaxFrames, and says whether the end was reached.
  virtual bool walk(const OcamlStack& stack, ProcessView& process, Frames& frames) = 0;
  // For a block of a native allocation, whose own frames walk() leaves out.
  virtual void describe_native_block(const ap_ocaml_stack& /*stack*/, SampledBlock& /*block*/) {}
  virtual void on_program(ap_ocaml_range /*code*/, std::string_view /*path*/, ProcessView& /*process*/) {}

  const DecoderContext& context() const { return context_; }
  static stacks::FrameId intern(const SourcePosition& place, ProcessView& process);
  static void advise_debug_flag(const SourcePosition& place, ProcessView& process);

 private:
  ap_ocaml_stack read_stack(std::span<const std::byte> record, ProcessView& process, Frames& frames);

  DecoderContext context_;
  std::vector<binary::AddressRange> bigarray_makers_;
  // The runtime's lock keeps threads from coming between a stack and its uses.
  ap_ocaml_stack latest_stack_{};
  Frames latest_frames_;
  Frames bigarray_frames_;
  bool has_cut_a_stack_ = false;
};

}  // namespace allocprof::runtimes::ocaml
