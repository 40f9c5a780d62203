// Answers the requests of one client of the socket. It works out how little of the profile each request
// needs, and cuts that down to what the client may see. It lasts as long as the connection, since growth and
// rate compare with the client's earlier answers.
#pragma once

#include "daemon/serve/backend.h"
#include "daemon/serve/caller.h"
#include "profile/views/viewer.h"

namespace allocprof::serve {

class Session {
 public:
  Session(Backend& backend, Caller caller) : backend_(backend), caller_(caller) {}
  Result<wire::Reply> answer(const wire::Request& request);

 private:
  Result<wire::Status> status();
  template <class Ask>
  auto about_own_process(uint32_t pid, const Ask& ask) -> decltype(ask());
  Result<wire::Explanation> explain(uint32_t pid);
  Result<wire::LiveBlocks> live_blocks(const wire::LiveBlocksRequest& request);
  Result<wire::Reply> answer_from_present(const wire::Request& request);
  Result<wire::Reply> answer_from_history(const wire::Request& request);

  Backend& backend_;
  Caller caller_;
  std::shared_ptr<const profile::Profile> past_;  // Held, so that browsing it reads its file once.
  profile::Viewer viewer_;
};

}  // namespace allocprof::serve
