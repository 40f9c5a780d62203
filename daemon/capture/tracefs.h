// Uprobe events in tracefs: the only kind that children can inherit. They outlive a crash, so each is named
// after its owner and the next start sweeps them up.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace allocprof::capture {

class Tracefs {
 public:
  // Mounts it for this process alone, and removes the unused events of daemons that were killed.
  static Result<std::shared_ptr<Tracefs>> open();

  // While it is held, no other daemon sweeps. Hold it from define() until the event is in use.
  Result<Fd> lock() const;
  struct Event {
    std::string name;
    uint64_t id = 0;
  };
  Result<Event> define(int file, const std::vector<uint64_t>& offsets,
                       const std::vector<uint64_t>& semaphores, bool at_return);
  void remove(const std::string& name) const;

 private:
  Result<Fd> open_entry(const std::string& path, int flags) const;
  Result<> command(const std::string& lines) const;
  void sweep() const;

  Fd root_;
  std::string group_;
  uint32_t last_event_ = 0;
};

}  // namespace allocprof::capture
