// Gives each distinct frame a small number, so that stacks are stored and compared as numbers. Naming a frame
// is slow, so new ones are collected here and named later, on another thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemon/stacks/stacks.h"

namespace allocprof::stacks {

// Tells a JIT compiler's code, which has no file, from a file that could not be read.
inline bool holds_generated_code(const process::Module& module) {
  return !module.file && (module.path == "[anon]" || module.path.starts_with("/memfd:"));
}

struct NativeFrame {
  FrameId id = 0;
  uint64_t offset = 0;
};

struct ModuleFrames {
  std::shared_ptr<const process::Module> module;
  std::vector<NativeFrame> frames;
};

struct NewFrames {
  std::map<uint32_t, ModuleFrames> native;  // By module id.
  std::vector<std::pair<FrameId, SourceLine>> named;
};

// Once it holds kMaxFrames, every new frame is kTruncatedFrame.
class FrameInterner {
 public:
  // Every frame keeps its name for good, so this bounds memory where a JIT compiler makes code without end.
  static constexpr size_t kMaxFrames = size_t{1} << 22;

  // A file that is closed and opened again gets its old frames, so a program that is run often adds none.
  FrameId intern_native(const std::shared_ptr<const process::Module>& module, uint64_t offset);
  FrameId intern_named(std::string_view function, std::string_view file, uint32_t line);
  FrameId add_named(std::string_view function, std::string_view file);
  void rename(FrameId frame, std::string_view function, std::string_view file);
  bool is_full() const { return count_ == kMaxFrames; }
  NewFrames take_new();

 private:
  FrameId count_ = kTruncatedFrame + 1;
  NewFrames new_;
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, FrameId> native_;  // By module id and offset.
  absl::flat_hash_map<std::string, FrameId> named_;
  std::string key_;  // A member only so that its buffer is reused.
};

}  // namespace allocprof::stacks
