// The fixture of every system test. A suite is an alias of it: `using Lineage = SystemTest;`.
// Suites named Guest* run only in the guests of tests/vm, and suites named Host* only outside them.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "tests/system/support/daemon.h"

namespace allocprof::test {

using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

class SystemTest : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "loading BPF programs needs root; use tests/run system";
  }

  TempDir folder_;
};

// Matches an Outcome: this exit status, and one line on stderr that matches the regular expression.
MATCHER_P2(FailsWith, status, cause, "") {
  return arg.status == status && lines_of(arg.err).size() == 1 &&
         testing::Value(arg.err, testing::ContainsRegex(cause));
}

MATCHER(Succeeds, "") { return arg.status == 0; }

}  // namespace allocprof::test
