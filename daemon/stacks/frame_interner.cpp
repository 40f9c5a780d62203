#include "daemon/stacks/frame_interner.h"

namespace allocprof::stacks {

FrameId FrameInterner::intern_native(const std::shared_ptr<const process::Module>& module, uint64_t offset) {
  if (const auto found = native_.find({module->id, offset}); found != native_.end()) return found->second;
  if (is_full()) return kTruncatedFrame;
  native_[{module->id, offset}] = count_;
  ModuleFrames& entry = new_.native[module->id];
  entry.module = module;
  entry.frames.push_back({count_, offset});
  return count_++;
}

FrameId FrameInterner::intern_named(std::string_view function, std::string_view file, uint32_t line) {
  function = function.substr(0, binary::kMaxNameBytes);
  file = file.substr(0, binary::kMaxNameBytes);
  const std::array<size_t, 2> numbers = {line, function.size()};
  key_.assign(reinterpret_cast<const char*>(numbers.data()), sizeof numbers).append(function).append(file);
  if (const auto found = named_.find(key_); found != named_.end()) return found->second;
  if (is_full()) return kTruncatedFrame;
  named_.emplace(key_, count_);
  new_.named.emplace_back(count_,
                          SourceLine{std::string(function), std::string(function), std::string(file), line});
  return count_++;
}

FrameId FrameInterner::add_named(std::string_view function, std::string_view file) {
  if (is_full()) return kTruncatedFrame;
  rename(count_, function, file);
  return count_++;
}

void FrameInterner::rename(FrameId frame, std::string_view function, std::string_view file) {
  if (frame == kTruncatedFrame) return;
  new_.named.emplace_back(frame, SourceLine{std::string(function), std::string(function), std::string(file)});
}

NewFrames FrameInterner::take_new() { return std::exchange(new_, {}); }

}  // namespace allocprof::stacks
