#include "daemon/select/rule.h"

#include <gtest/gtest.h>

#include "daemon/select/settings.h"

namespace allocprof::select {
namespace {

using observe::GateUse;
using Kind = Selector::Kind;

TEST(Selector, ASliceTheRootCgroupAndAGlobForAnyNameNameNobody) {
  for (const Selector& broad : std::vector<Selector>{{Kind::kAll, ""},
                                                     {Kind::kName, "*"},
                                                     {Kind::kName, "?*"},
                                                     {Kind::kName, "[a-z]*"},
                                                     {Kind::kCgroup, "/"},
                                                     {Kind::kCgroup, "/sys/fs/cgroup"},
                                                     {Kind::kCgroup, "/sys/fs/cgroup/"},
                                                     {Kind::kCgroup, "/sys/fs/cgroup/memory"},
                                                     {Kind::kCgroup, "/system.slice/"},
                                                     {Kind::kUnit, "user.slice"}}) {
    EXPECT_FALSE(broad.names_processes()) << broad.text;
  }
  for (const Selector& narrow : std::vector<Selector>{{Kind::kName, "nginx*"},
                                                      {Kind::kName, "*a*"},
                                                      {Kind::kCgroup, "/system.slice/nginx.service"},
                                                      {Kind::kUnit, "nginx"}}) {
    EXPECT_TRUE(narrow.names_processes()) << narrow.text;
  }
}

TEST(Settings, OnlyNamedProcessesGetTheGateUnasked) {
  wire::AttachRequest request;
  const auto gate = [&](bool is_named) { return policy_of(request, is_named, 0).gate; };
  EXPECT_EQ(gate(true), GateUse::kWhenBusy);
  EXPECT_EQ(gate(false), GateUse::kUnasked);
  request.mutable_capture()->set_exact(true);
  EXPECT_EQ(gate(true), GateUse::kUnasked);
  request.mutable_capture()->set_exact(false);
  request.mutable_capture()->set_fast(false);
  EXPECT_EQ(gate(true), GateUse::kForbidden);
  request.mutable_capture()->set_fast(true);
  EXPECT_EQ(gate(false), GateUse::kFromStart);
  request.mutable_targets()->set_all(true);
  EXPECT_EQ(gate(false), GateUse::kWhenBusy);
}

Rule rule_for(uint64_t number, std::vector<Pid> pids, std::vector<Selector> selectors = {}) {
  const observe::Policy policy{.rule = number, .follow_children = false};
  return {.number = number,
          .pids = std::move(pids),
          .selectors = std::move(selectors),
          .named = std::make_shared<observe::Policy>(policy),
          .unnamed = std::make_shared<observe::Policy>(policy)};
}

TEST(Claims, TheMachinesFirstProcessIsNeverNamedButAContainersIs) {
  const std::vector rules{rule_for(1, {1})};
  EXPECT_EQ(claims_of(rules, 1, {.has_first_process = true}).at(0).policy, rules[0].unnamed);
  EXPECT_EQ(claims_of(rules, 1, {.has_first_process = false}).at(0).policy, rules[0].named);
}

TEST(Claims, TheLastRuleWinsButAllNeverDoes) {
  const std::vector rules{rule_for(1, {10, 11}), rule_for(2, {11}), rule_for(3, {}, {{Kind::kAll, ""}})};
  std::map<Pid, uint64_t> winners;
  for (const Claim& claim : claims_of(rules, 3, {.candidates = {10, 11, 12}}))
    winners[claim.pid] = claim.policy->rule;
  EXPECT_EQ(winners, (std::map<Pid, uint64_t>{{10, 1}, {11, 2}, {12, 3}}));
}

}  // namespace
}  // namespace allocprof::select
