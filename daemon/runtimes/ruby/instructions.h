// Decides which of two neighbouring instructions of Ruby's VM is allocating. Most run after the program
// counter has passed them, but leaves run before, so the counter alone gives a line that is often wrong by
// one. The call that the interpreter's loop is making tells them apart; where both could have made it, what
// is being allocated does.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "bpf/runtimes/ruby/ruby_events.h"

namespace allocprof::runtimes::ruby {

class Instructions {
 public:
  // Code holds the address of an instruction's handler. The name is without a "trace_". `calls` are the
  // return addresses of those that the handler can make.
  void add(uint64_t handler, std::string_view name, unsigned words, std::vector<uint64_t> calls);

  // True for the one at the program counter, false for the one before it.
  bool next_is_running(const ap_ruby_position& position, uint64_t bias) const;

 private:
  struct Facts {
    unsigned words = 0;
    uint32_t makes_as_leaf = 0;  // A bit for each type of object.
    uint32_t makes_once_passed = 0;
    bool mallocs_as_leaf = false;
    bool mallocs_once_passed = false;
    bool is_literal = false;
    std::vector<uint64_t> calls;
  };
  const Facts* find(uint64_t handler) const;

  absl::flat_hash_map<uint64_t, Facts> by_handler_;
};

}  // namespace allocprof::runtimes::ruby
