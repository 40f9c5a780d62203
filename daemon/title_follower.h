// Keeps up with the titles that processes give themselves. A server's worker overwrites the command line that
// it inherited, as PostgreSQL's backends do, and no event says so. A query reads the titles of running
// processes itself; this is what keeps them for processes that have ended by then.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "daemon/capture/background.h"
#include "daemon/mailbox.h"
#include "daemon/process/image.h"

namespace allocprof {

// Returns an empty title if the process has gone.
std::string read_title(Pid pid);

class TitleFollower {
 public:
  TitleFollower(capture::Background& background, Mailbox& mailbox)
      : background_(background), mailbox_(mailbox) {}

  // Call it on the event thread. A title is mostly set soon after the start, so each is read at the first
  // tick, and then ever more rarely.
  void tick(const process::RunningImages& images);

 private:
  capture::Background& background_;
  Mailbox& mailbox_;
  absl::flat_hash_map<process::ImageId, uint64_t> ages_;  // In ticks.
};

}  // namespace allocprof
