#include "daemon/runtimes/script/script_stack.h"

#include <algorithm>

namespace allocprof::runtimes::script {

Stack stack_of(const Sighting& sighting, ap_interpreter_kind kind) {
  if (sighting.extra.size() < sizeof(ap_script_stack)) return {};
  const auto& head = *reinterpret_cast<const ap_script_stack*>(sighting.extra.data());
  const auto frames = sighting.extra.subspan(sizeof head);
  if (head.mark != AP_SCRIPT_STACK_MARK || head.kind != kind) return {};
  return {head.era,
          head.is_cut_short != 0,
          {reinterpret_cast<const ap_script_frame*>(frames.data()), frames.size() / sizeof(ap_script_frame)}};
}

std::optional<Text> text_of(const Message& message) {
  constexpr size_t kHeadBytes = offsetof(ap_script_text, file);
  if (message.bytes.size() < kHeadBytes) return std::nullopt;
  const auto& head = *reinterpret_cast<const ap_script_text*>(message.bytes.data());
  return Text{head,
              {head.name, std::min<size_t>(head.name_length, sizeof head.name)},
              {head.file, message.bytes.size() - kHeadBytes}};
}

void merge(const Stack& stack, const Interpreter& interpreter, Sighting& sighting) {
  if (stack.frames.empty() && !stack.is_cut_short) return;
  std::span<const stacks::UnwoundFrame> native = sighting.unwound;
  const bool native_is_cut_short = !native.empty() && native.back().frame == stacks::kTruncatedFrame;
  if (native_is_cut_short) native = native.first(native.size() - 1);

  std::vector<stacks::FrameId>& merged = sighting.frames;
  merged.clear();
  size_t next_native = 0;
  for (auto run = stack.frames; !run.empty();) {
    const auto last = std::ranges::find_if(run, [](const ap_script_frame& frame) { return frame.loop != 0; });
    // Frames that no loop runs belong with the run before them, or else go outside all native ones.
    size_t place = next_native;
    if (last != run.end()) {
      if (run.size() != stack.frames.size() && place < native.size()) place++;
      while (place < native.size() && !interpreter.runs(place, *last)) place++;
    } else if (run.size() == stack.frames.size()) {
      place = native.size();
    }
    for (; next_native < place; next_native++) merged.push_back(native[next_native].frame);
    const size_t count = last == run.end() ? run.size() : last - run.begin() + 1;
    for (const ap_script_frame& frame : run.first(count)) {
      merged.push_back(interpreter.name(frame));
      if (merged.back() == stacks::kTruncatedFrame) return;
    }
    run = run.subspan(count);
  }
  if (!stack.is_cut_short || stack.frames.empty()) {
    for (; next_native < native.size(); next_native++) merged.push_back(native[next_native].frame);
  }
  if (stack.is_cut_short || native_is_cut_short) merged.push_back(stacks::kTruncatedFrame);
}

}  // namespace allocprof::runtimes::script
