// Reads what the kernel sends of an interpreter's frames, and puts them among the native ones.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <optional>

#include "bpf/collector/script_events.h"
#include "daemon/runtimes/collector.h"

namespace allocprof::runtimes::script {

struct Stack {
  uint32_t era = 0;
  bool is_cut_short = false;
  std::span<const ap_script_frame> frames;
};

// Without frames, unless this kind of interpreter sent some.
Stack stack_of(const Sighting& sighting, ap_interpreter_kind kind);

struct Text {
  const ap_script_text& head;  // All but `file`.
  std::string_view name;
  std::string_view file;
};

std::optional<Text> text_of(const Message& message);

// What keys stand for. The kernel tells of a key again in each era, so two eras are enough to keep.
template <class Meaning>
class KeyTable {
 public:
  // The second is true if the key is new.
  std::pair<Meaning&, bool> add(uint32_t era, uint64_t key) {
    Era& table = eras_[era % eras_.size()];
    if (std::exchange(table.number, era) != era) table.meanings = {};
    const auto [entry, is_new] = table.meanings.try_emplace(key);
    return {entry->second, is_new};
  }

  Meaning* find(uint32_t era, uint64_t key) {
    auto& meanings = eras_[era % eras_.size()].meanings;
    const auto found = meanings.find(key);
    return found == meanings.end() ? nullptr : &found->second;
  }

 private:
  struct Era {
    uint32_t number = 0;
    absl::flat_hash_map<uint64_t, Meaning> meanings;
  };
  std::array<Era, 2> eras_;
};

struct Interpreter {
  // kTruncatedFrame for one that is not known.
  std::function<stacks::FrameId(const ap_script_frame& frame)> name;
  // Whether the native frame at `index` is the call of the interpreter's loop that runs `outermost`.
  std::function<bool(size_t index, const ap_script_frame& outermost)> runs;
};

// Each run of the stack's frames goes just inside the native frame that runs it.
void merge(const Stack& stack, const Interpreter& interpreter, Sighting& sighting);

}  // namespace allocprof::runtimes::script
