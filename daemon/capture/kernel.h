// Owns everything that the daemon holds in the kernel, so that it is set up and released in the right order.
#pragma once

#include <memory>

#include "daemon/capture/anchor.h"
#include "daemon/capture/attacher.h"
#include "daemon/capture/background.h"
#include "daemon/capture/programs.h"
#include "daemon/capture/ring.h"
#include "daemon/capture/sideband.h"

namespace allocprof::capture {

class Kernel {
 public:
  // Call before any thread starts.
  static Result<std::unique_ptr<Kernel>> open(size_t ring_bytes, bool use_sessions);
  Kernel(std::unique_ptr<Anchor> anchor, std::unique_ptr<Programs> programs, Ring ring, Sideband sideband,
         bool use_sessions);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel();  // Every handles must have gone.

  const Anchor& anchor() const { return *anchor_; }
  Programs& programs() { return *programs_; }
  Ring& ring() { return ring_; }
  Sideband& sideband() { return sideband_; }
  Background& background() { return background_; }
  Attacher& attacher() { return attacher_; }

 private:
  std::unique_ptr<Anchor> anchor_;
  std::unique_ptr<Programs> programs_;
  Ring ring_;
  Sideband sideband_;
  Background background_;
  Attacher attacher_;
};

}  // namespace allocprof::capture
