#include "base/proc.h"

#include <gmock/gmock.h>

#include <future>

#include "tests/system/support/child.h"

namespace allocprof {
namespace {

TEST(Proc, ListsTheThreadsOfAProcessAndTheChildrenOfEach) {
  const test::Child first({"cat"});
  std::async(std::launch::async, [&] {
    const test::Child second({"cat"});
    EXPECT_THAT(list_own_children(), testing::IsSupersetOf({Pid(first.pid()), Pid(second.pid())}));
    EXPECT_THAT(list_threads(getpid()), testing::IsSupersetOf({Pid(getpid()), Pid(gettid())}));
  }).get();
  EXPECT_THAT(list_processes(), testing::Contains(first.pid()));
}

TEST(Proc, AStatusFieldIsFoundByItsWholeName) {
  EXPECT_EQ(status_field(getpid(), "Pid"), std::to_string(getpid()));
  EXPECT_EQ(status_field(getpid(), "PPid"), std::to_string(getppid()));
  EXPECT_EQ(status_field(getpid(), "id"), "");
  EXPECT_EQ(status_field(0, "Pid"), "");
}

}  // namespace
}  // namespace allocprof
