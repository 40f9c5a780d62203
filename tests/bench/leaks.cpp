// How often `leaks` is right: on a small leak beside heavy churn, and on healthy programs that are looked at
// again and again. Every process is attached to late.
#include <fmt/format.h>

#include <cmath>
#include <list>
#include <set>
#include <thread>

#include "base/clock.h"
#include "tests/bench/instruments.h"
#include "tests/bench/servers.h"

namespace allocprof::test {
namespace {

// The runs are idle most of the time, so they all go at once, under one daemon.
Reading small_leaks_found(const Args& variant) {
  constexpr int kRuns = 20;
  constexpr double kLeakedPerSecond = 4800;
  std::list<Child> runs;
  std::vector<std::string> pids;
  pids.reserve(kRuns);
  for (int run = 0; run < kRuns; ++run)
    pids.push_back(runs.emplace_back(Args{program("slow_leak"), "100", "4096", "1"} + variant).id());
  std::this_thread::sleep_for(std::chrono::seconds(1));
  const Daemon daemon({"--pid", fmt::format("{}", fmt::join(pids, ","))});
  std::this_thread::sleep_for(std::chrono::seconds(58));

  double found = 0, within_a_quarter = 0, worst = 0;
  for (const std::string& pid : pids) {
    const Json view = daemon.json({"leaks", "--pid", pid});
    const Json& first = view.at("sites").at(0);
    found += first.at("function") == "leak" && first.at("verdict") == "leak";
    const double truth = kLeakedPerSecond * view.at("elapsed_seconds").get<double>();
    const double error = std::abs(first.at("live_bytes").get<double>() / truth - 1);
    within_a_quarter += error <= 0.25;
    worst = std::max(worst, error);
  }
  return {found, "", {{"its bytes within 25%", within_a_quarter}, {"the worst error, %", 100 * worst}}};
}

Reading false_alarms(const std::string& pid, const Args& flags, const std::function<void()>& between = {}) {
  constexpr int kLooks = 50;
  const Daemon daemon(Args{"--pid", pid} + flags);
  double alarms = 0;
  std::set<std::string> blamed;
  // No verdict is given in the first 5 s.
  for (int look = -7; look < kLooks; ++look) {
    if (between) between();
    std::this_thread::sleep_for(std::chrono::milliseconds(750));
    if (look < 0) continue;
    const Json first = daemon.json({"leaks"}).at("sites").at(0);
    if (first.at("verdict") != "leak") continue;
    alarms++;
    blamed.insert(first.at("function").get<std::string>());
  }
  return {alarms, fmt::format("{}", fmt::join(blamed, ", "))};
}

Reading false_alarms_in_redis(const Args& flags, int keys_between_looks) {
  const Redis redis;
  redis.fill_to_a_limit();
  return false_alarms(redis.id(), flags, [&] { redis.add_keys(keys_between_looks); });
}

Reading false_alarms_in_nginx() {
  const auto nginx = start_nginx();
  nginx->start_load();
  return false_alarms(nginx->id(), {});
}

Reading false_alarms_in_cache() {
  Child cache({program("lru_cache")});
  return false_alarms(cache.read_line(), {});
}

}  // namespace

void add_leak_suites(Suites& suites) {
  suites.push_back({"leak-found",
                    "runs of 20 in which it is first, and a leak",
                    {{"slow_leak", [] { return small_leaks_found({}); }},
                     {"through a wrapper", [] { return small_leaks_found({"wrapper"}); }}},
                    1});
  suites.push_back(
      {"leak-healthy",
       "looks of 50 that find a leak",
       {{"Redis at maxmemory", [] { return false_alarms_in_redis({}, 10'000); }},
        {"the same, lightly loaded, --fast", [] { return false_alarms_in_redis({"--fast"}, 100); }},
        {"nginx", false_alarms_in_nginx},
        {"a full LRU cache", false_alarms_in_cache}},
       1});
}

}  // namespace allocprof::test
