// A backend that serves a fixed profile, and remembers what it is told.
#pragma once

#include <mutex>

#include "daemon/serve/backend.h"
#include "tests/unit/profile/example_profile.h"

namespace allocprof::test {

class FakeBackend : public serve::Backend {
 public:
  explicit FakeBackend(bool whole_machine = false) : whole_machine_(whole_machine) {}

  Result<profile::Profile> profile(const serve::ProfileNeeds&) override { return profile_; }

  Result<wire::Status> status() override {
    wire::Status status;
    status.set_version("9.9");
    status.mutable_targets()->set_all(whole_machine_);
    *status.add_processes() = profile_.images[0];
    return status;
  }

  Result<wire::AttachReply> attach(const wire::AttachRequest& request) override {
    const std::scoped_lock lock(mutex_);
    attached_ = request;
    wire::AttachReply reply;
    *reply.mutable_pids() = request.targets().pids();
    return reply;
  }

  Result<wire::DetachReply> detach(const wire::DetachRequest&) override {
    return fail("nothing to detach", ESRCH);
  }

  wire::AttachRequest attached() {
    const std::scoped_lock lock(mutex_);
    return attached_;
  }

 private:
  const profile::Profile profile_ = shop_profile();
  const bool whole_machine_;
  std::mutex mutex_;
  wire::AttachRequest attached_;
};

}  // namespace allocprof::test
