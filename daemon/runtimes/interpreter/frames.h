// What the decoders of interpreters share. They read the frames that a walker sent (see
// bpf/collector/interpreter_events.h), and put them among the native frames in the order of the calls.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <optional>

#include "bpf/collector/interpreter_events.h"
#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::interpreter {

struct Stack {
  uint32_t epoch = 0;
  ap_walk_result result = AP_WALK_NO_THREAD;
  std::span<const ap_interpreted_frame> frames;

  bool is_cut_short() const { return result > AP_WALK_NO_THREAD; }
};

// Reads the stacks of one interpreter in one process image.
class StackReader {
 public:
  // `allocator` is the interpreter's number.
  explicit StackReader(uint8_t allocator) : allocator_(allocator) {}

  // The stack is empty unless this interpreter sent one. The first walk to fail in each way is logged.
  Stack read(const SampledBlock& block);

 private:
  uint8_t allocator_;
  uint32_t logged_results_ = 0;  // A bit for each.
};

struct Text {
  const ap_key_text& head;  // Its `file` is cut short, so use the one below.
  std::string_view name;
  std::string_view file;
};

std::optional<Text> text_of(const Message& message);

// Holds what keys stand for. The kernel announces a key again in each epoch, so only two epochs are kept.
template <class Meaning>
class KeyTable {
 public:
  // The flag is true if the key is new.
  std::pair<Meaning&, bool> add(uint32_t epoch, uint64_t key) {
    Epoch& table = epochs_[epoch % epochs_.size()];
    if (std::exchange(table.number, epoch) != epoch) table.meanings = {};
    const auto [entry, is_new] = table.meanings.try_emplace(key);
    return {entry->second, is_new};
  }

  Meaning* find(uint32_t epoch, uint64_t key) {
    auto& meanings = epochs_[epoch % epochs_.size()].meanings;
    const auto found = meanings.find(key);
    return found == meanings.end() ? nullptr : &found->second;
  }

 private:
  struct Epoch {
    uint32_t number = 0;
    absl::flat_hash_map<uint64_t, Meaning> meanings;
  };
  std::array<Epoch, 2> epochs_;
};

// What merge() needs to know of one interpreter.
struct FrameNamer {
  // Gives kTruncatedFrame for a key that was never announced.
  std::function<stacks::FrameId(const ap_interpreted_frame& frame)> name;
  // Whether the native frame at `index` is the call of the interpreter's loop that runs `outermost`.
  std::function<bool(size_t index, const ap_interpreted_frame& outermost)> runs;
};

// Merges the stack into the block's frames. Each run of interpreted frames goes just inside the native frame
// that runs it.
void merge(const Stack& stack, const FrameNamer& namer, SampledBlock& block);

}  // namespace allocprof::runtimes::interpreter
