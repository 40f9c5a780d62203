// What following children costs: bystanders, workers, forks and execs.
#include <fmt/core.h>

#include "tests/bench/instruments.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

Args sampling(const Puppet& target) {
  return {"--pid", target.id(), "--no-fast", "--sample", "512k", "--max-overhead", "off"};
}

// Nanoseconds for each of `count` repetitions of a puppet command that times itself.
double time_each(Puppet& puppet, const std::string& command, int count) {
  return std::stod(puppet.ask(fmt::format("{} {} 64", command, count))) / count;
}

// Runs long enough to time, whether or not the puppet is probed.
double time_pair(Puppet& puppet) {
  constexpr double kNanoseconds = 2e8;
  return time_each(puppet, "churn", static_cast<int>(kNanoseconds / time_each(puppet, "churn", 10'000)));
}

Reading native_pair() {
  Puppet puppet;
  return {time_pair(puppet)};
}

Reading floor_pair() {
  Puppet puppet;
  const Fd probe = empty_uprobe(puppet.pid());
  return {time_pair(puppet)};
}

Reading bystander_pair() {
  const Puppet target;
  const Daemon daemon(sampling(target));
  return native_pair();
}

Reading unfollowed_child_pair() {
  Puppet target;
  const Daemon daemon(sampling(target) + Args{"--no-children"});
  target.ask("fork");
  return {time_pair(target)};
}

auto worker_pair(int workers) {
  return [=] {
    Puppet target;
    Daemon daemon(sampling(target));
    target.tell("idlers " + std::to_string(workers - 1));
    target.ask("fork");
    return observed_by(daemon, [&] { return time_pair(target); });
  };
}

Suite spawning(const std::string& name, const std::string& command, int live_blocks) {
  const auto contender = [=](bool followed) {
    return [=] {
      Puppet target;
      std::optional<Daemon> daemon;
      if (followed) daemon.emplace(Args{"--pid", target.id(), "--exact"});
      target.tell(fmt::format("a {} 16", live_blocks));
      const auto microseconds = [&] { return time_each(target, command, 200) / 1000; };
      if (!daemon) return Reading{microseconds()};
      daemon->json({"status"});
      return observed_by(*daemon, microseconds);
    };
  };
  return {name, "microseconds each", {{kNative, contender(false)}, {"followed", contender(true)}}};
}

Reading growth_over_short_processes() {
  Puppet target;
  Daemon daemon({"--pid", target.id(), "--max-overhead", "off"});
  const auto after = [&](int processes) {
    time_each(target, "execs", processes);
    daemon.json({"status"});
    return std::pair(resident_mib(daemon.process().pid()), open_descriptors(daemon.process().pid()));
  };
  const auto [warm_mib, warm_descriptors] = after(3000);
  const auto [mib, descriptors] = after(10'000);
  return {mib - warm_mib, fmt::format("{:.1f} to {:.1f} MiB, {} to {} descriptors", warm_mib, mib,
                                      warm_descriptors, descriptors)};
}

}  // namespace

void add_lineage_suites(Suites& suites) {
  suites.push_back(
      {"bystanders",
       "ns a pair",
       {{kNative, native_pair}, {"no target", bystander_pair}, {"unfollowed child", unfollowed_child_pair}}});
  suites.push_back({"workers",
                    "ns a pair",
                    {{kNative, native_pair},
                     {kFloor, floor_pair},
                     {"one of 2 workers", worker_pair(2)},
                     {"one of 100 workers", worker_pair(100)}}});
  suites.push_back(spawning("fork", "forks", 0));
  suites.push_back(spawning("fork-1M-blocks", "forks", 1'000'000));
  suites.push_back(spawning("exec", "execs", 0));
  suites.push_back(spawning("exec-1M-blocks", "execs", 1'000'000));
  suites.push_back(
      {"short-processes", "MiB grown", {{"10,000 after 3,000", growth_over_short_processes}}, 1});
}

}  // namespace allocprof::test
