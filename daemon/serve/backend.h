// What the servers ask of the recorder. Any thread may call.
#pragma once

#include "base/result.h"
#include "profile/model/profile.h"
#include "proto/explain.pb.h"

namespace allocprof::serve {

class History;

// The parts of a profile's evidence. Each costs about as much as the profile itself.
struct Detail {
  bool peaks = true;
  bool lifetimes = true;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Everything up to now, symbolized, ended images included.
  virtual Result<profile::Profile> profile() = 0;
  virtual Result<profile::Profile> detailed_profile(Detail) { return profile(); }
  // Null if no past is kept.
  virtual History* history() { return nullptr; }
  virtual Result<wire::Status> status() = 0;
  virtual Result<wire::Explanation> explain(uint32_t /*pid*/) {
    return fail("this server sees no processes");
  }
  virtual Result<wire::AttachReply> attach(const wire::AttachRequest& request) = 0;
  virtual Result<wire::DetachReply> detach(const wire::DetachRequest& request) = 0;
};

}  // namespace allocprof::serve
