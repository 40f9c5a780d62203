#include "daemon/serve/session.h"

#include <gtest/gtest.h>

#include "tests/unit/daemon/serve/fake_backend.h"

namespace allocprof::serve {
namespace {

TEST(Session, AddressesOfBlocksGoOnlyToRootAndToTheOwner) {
  constexpr uid_t kOwner = 1000, kOther = 1001;
  struct OneProcess : test::FakeBackend {
    Result<wire::Status> status() override {
      wire::Status status;
      wire::Image& image = *status.add_processes();
      image.set_id(1);
      image.set_pid(100);
      image.set_owner(kOwner);
      return status;
    }
    Result<wire::LiveBlocks> live_blocks(const wire::LiveBlocksRequest&) override {
      return wire::LiveBlocks();
    }
  } backend;
  wire::Request request;
  request.mutable_live_blocks()->set_pid(100);
  const auto is_answered = [&](const Caller& caller) {
    return Session(backend, caller).answer(request).has_value();
  };
  EXPECT_TRUE(is_answered({.uid = 0, .sees_all = true, .controls = true}));
  EXPECT_TRUE(is_answered({.uid = kOwner}));
  EXPECT_FALSE(is_answered({.uid = kOther}));
  EXPECT_FALSE(is_answered({.uid = kOther, .sees_all = true}));
}

}  // namespace
}  // namespace allocprof::serve
