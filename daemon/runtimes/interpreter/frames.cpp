#include "daemon/runtimes/interpreter/frames.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace allocprof::runtimes::interpreter {
namespace {

std::string_view why_walk_ended(ap_walk_result result) {
  switch (result) {
    case AP_WALK_COMPLETE:
      return "it reached the outermost frame";
    case AP_WALK_NO_THREAD:
      return "the thread is not the interpreter's";
    case AP_WALK_TOO_DEEP:
      return "the stack is too deep";
    case AP_WALK_RING_FULL:
      return "the ring had no room for a name";
    case AP_WALK_NO_STORAGE:
      return "the kernel had no memory for the thread's state";
    case AP_WALK_FRAME_UNREADABLE:
      return "a frame could not be read";
    case AP_WALK_FRAME_INVALID:
      return "a frame is of no known kind";
    case AP_WALK_CODE_UNREADABLE:
      return "a frame's code could not be read";
    case AP_WALK_CODE_INVALID:
      return "a frame points to something that is not code";
    case AP_WALK_POSITION_INVALID:
      return "a frame's position is outside its code";
  }
  return {};
}

}  // namespace

Stack StackReader::read(const SampledBlock& block) {
  if (block.extra.size() < sizeof(ap_interpreted_stack)) return {};
  const auto& head = *reinterpret_cast<const ap_interpreted_stack*>(block.extra.data());
  const auto frames = block.extra.subspan(sizeof head);
  if (head.mark != AP_INTERPRETED_STACK_MARK || head.interpreter != allocator_ ||
      head.result > AP_WALK_POSITION_INVALID)
    return {};
  const Stack stack{head.epoch,
                    static_cast<ap_walk_result>(head.result),
                    {reinterpret_cast<const ap_interpreted_frame*>(frames.data()),
                     frames.size() / sizeof(ap_interpreted_frame)}};
  if (const uint32_t bit = 1U << head.result; stack.is_cut_short() && (logged_results_ & bit) == 0) {
    logged_results_ |= bit;
    spdlog::debug("a walk of the interpreted frames of process {} ended after {}: {}", block.process.pid,
                  stack.frames.size(), why_walk_ended(stack.result));
  }
  return stack;
}

std::optional<Text> text_of(const Message& message) {
  constexpr size_t kHeadBytes = offsetof(ap_key_text, file);
  if (message.bytes.size() < kHeadBytes) return std::nullopt;
  const auto& head = *reinterpret_cast<const ap_key_text*>(message.bytes.data());
  return Text{head,
              {head.name, std::min<size_t>(head.name_length, sizeof head.name)},
              {head.file, message.bytes.size() - kHeadBytes}};
}

void merge(const Stack& stack, const FrameNamer& namer, SampledBlock& block) {
  // Another allocator's native stack is whole even if the walk failed at once.
  if (stack.frames.empty() && !(block.is_own && stack.is_cut_short())) return;
  std::span<const stacks::UnwoundFrame> native = block.unwound;
  const bool native_is_cut_short = !native.empty() && native.back().frame == stacks::kTruncatedFrame;
  if (native_is_cut_short) native = native.first(native.size() - 1);

  std::vector<stacks::FrameId>& merged = block.frames;
  merged.clear();
  size_t next_native = 0;
  for (auto run = stack.frames; !run.empty();) {
    const auto last =
        std::ranges::find_if(run, [](const ap_interpreted_frame& frame) { return frame.loop != 0; });
    // Frames that no loop runs belong with the run before them, or else go outside all native ones.
    size_t place = next_native;
    if (last != run.end()) {
      if (run.size() != stack.frames.size() && place < native.size()) place++;
      while (place < native.size() && !namer.runs(place, *last)) place++;
    } else if (run.size() == stack.frames.size()) {
      place = native.size();
    }
    for (; next_native < place; next_native++) merged.push_back(native[next_native].frame);
    const size_t count = last == run.end() ? run.size() : last - run.begin() + 1;
    for (const ap_interpreted_frame& frame : run.first(count)) {
      merged.push_back(namer.name(frame));
      if (merged.back() == stacks::kTruncatedFrame) return;
    }
    run = run.subspan(count);
  }
  if (!stack.is_cut_short() || stack.frames.empty()) {
    for (; next_native < native.size(); next_native++) merged.push_back(native[next_native].frame);
  }
  if (stack.is_cut_short() || native_is_cut_short) merged.push_back(stacks::kTruncatedFrame);
}

}  // namespace allocprof::runtimes::interpreter
