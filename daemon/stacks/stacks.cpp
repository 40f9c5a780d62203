#include "daemon/stacks/stacks.h"

#include <algorithm>

#include "daemon/stacks/namer.h"
#include "daemon/stacks/stack_table.h"
#include "daemon/stacks/unwinder.h"

namespace allocprof::stacks {

struct Stacks::Parts {
  explicit Parts(Options options) : table(options.max_nodes), namer(std::move(options)) {}

  FrameInterner frames;
  Unwinder unwinder{frames};
  StackTable table;
  Namer namer;
  std::array<FrameId, kMaxStackDepth + 1> frame_ids{};
};

Stacks::Stacks(Options options) : parts_(std::make_unique<Parts>(std::move(options))) {}

Stacks::~Stacks() = default;

StackId Stacks::intern(const CapturedStack& stack, const process::AddressSpace& space) {
  const auto unwound = unwind(stack, space);
  std::ranges::transform(unwound, parts_->frame_ids.begin(), &UnwoundFrame::frame);
  return intern(std::span(parts_->frame_ids).first(unwound.size()));
}

std::span<const UnwoundFrame> Stacks::unwind(const CapturedStack& stack, const process::AddressSpace& space) {
  return parts_->unwinder.unwind(stack, space);
}

FrameId Stacks::intern_named_frame(std::string_view function, std::string_view file, uint32_t line) {
  return parts_->frames.intern_named(function, file, line);
}

FrameId Stacks::add_renamable_frame(std::string_view function, std::string_view file) {
  return parts_->frames.add_named(function, file);
}

void Stacks::rename_frame(FrameId frame, std::string_view function, std::string_view file) {
  parts_->frames.rename(frame, function, file);
}

StackId Stacks::intern(std::span<const FrameId> frames) { return parts_->table.intern(frames); }

StackTree Stacks::nodes() const { return parts_->table.nodes(); }

uint64_t Stacks::overflowed_stacks() const { return parts_->table.overflowed_stacks(); }

void Stacks::flush() {
  parts_->namer.submit(parts_->frames.take_new());
  parts_->unwinder.forget_unused_modules();
}

Names Stacks::names() { return parts_->namer.names(); }

}  // namespace allocprof::stacks
