// One client's requests, answered from the backend.
#pragma once

#include "daemon/serve/backend.h"
#include "proto/viewer.h"

namespace allocprof::serve {

class Session {
 public:
  explicit Session(Backend& backend) : backend_(backend) {}
  Result<wire::Reply> answer(const wire::Request& request);

 private:
  Result<wire::Reply> answer_from_history(const wire::Request& request);

  Backend& backend_;
  std::shared_ptr<const proto::Profile> past_;  // Held, so that browsing it reads its file once.
  proto::Viewer viewer_;
};

}  // namespace allocprof::serve
