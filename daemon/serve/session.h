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
  Backend& backend_;
  proto::Viewer viewer_;
};

}  // namespace allocprof::serve
