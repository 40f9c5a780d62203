// What the socket server, the HTTP server and the history ask of the recorder. It is an interface so that
// they can be tested without root, on a fixed profile. Any thread may call it.
#pragma once

#include <mutex>

#include "base/result.h"
#include "profile/model/image_filter.h"
#include "profile/model/profile.h"
#include "proto/requests.pb.h"

namespace allocprof::serve {

class History;

// What a profile must have. Peaks and lifetimes each cost about as much as the rest of it.
struct ProfileNeeds {
  bool peaks = true;
  bool lifetimes = true;
  bool pages = true;
  profile::ImageFilter images{.all = true};
};

class Backend {
 public:
  virtual ~Backend() = default;

  // Returns a symbolized profile of everything up to now, ended images included. It may have more than is
  // needed.
  virtual Result<profile::Profile> profile(const ProfileNeeds& needs) = 0;
  // Null if no past is kept.
  virtual History* history() { return nullptr; }
  virtual Result<wire::Status> status() = 0;
  virtual Result<wire::Explanation> explain(uint32_t /*pid*/) {
    return fail("this server sees no processes");
  }
  virtual Result<wire::LiveBlocks> live_blocks(const wire::LiveBlocksRequest& /*request*/) {
    return fail("this server sees no processes");
  }
  virtual Result<wire::AttachReply> attach(const wire::AttachRequest& request) = 0;
  virtual Result<wire::DetachReply> detach(const wire::DetachRequest& request) = 0;

  // An export of a million stacks needs most of a gigabyte while it is built, so exports take turns. Hold the
  // result until the file is encoded, and never while it is sent.
  std::unique_lock<std::mutex> wait_for_export_turn() { return std::unique_lock(export_mutex_); }

 private:
  std::mutex export_mutex_;
};

}  // namespace allocprof::serve
