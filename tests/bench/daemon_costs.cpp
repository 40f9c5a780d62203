// What the daemon itself costs, and how soon it answers.
#include <fmt/core.h>

#include <thread>

#include "tests/bench/instruments.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

Reading time_to_ready(const Args& flags) {
  std::optional<Daemon> daemon;
  return {milliseconds_of([&] { daemon.emplace(flags); })};
}

Reading time_to_detach(const Args& flags) {
  const Daemon daemon(flags);
  return {milliseconds_of([&] { daemon.answer({"detach"}); })};
}

Reading idle_share(const Args& flags) {
  Daemon daemon(flags);
  daemon.json({"status"});
  const double before = processor_milliseconds(daemon.process().pid());
  const double elapsed = milliseconds_of([] { std::this_thread::sleep_for(std::chrono::seconds(2)); });
  return {100 * (processor_milliseconds(daemon.process().pid()) - before) / elapsed};
}

Suite by_mechanism(const std::string& name, const std::string& unit, Reading (*measure)(const Args&)) {
  const auto with = [=](const Args& flags) {
    return [=] {
      const Puppet target;
      return measure(Args{"--pid", target.id()} + flags);
    };
  };
  return {name,
          unit,
          {{"no children", with({"--no-children"})},
           {"children", with({})},
           {"perf events", with({"--no-children", "--mechanism", "perf"})}}};
}

auto resident_after_churn(int milliseconds) {
  return [=] {
    Job job({{program("churn")}, "1 " + std::to_string(milliseconds)});
    Daemon daemon({"--pid", job.process().id(), "--no-children", "--exact", "--ring-size", "16MiB"});
    job.work();
    daemon.json({"top"});
    return Reading{resident_mib(daemon.process().pid()), "with a 16 MiB ring, which is mapped twice"};
  };
}

auto query_time(int stacks, const Args& query) {
  return [=] {
    Job job({{program("many_stacks")}, std::to_string(stacks)});
    Daemon daemon({"--pid", job.process().id(), "--no-children", "--exact"});
    const Reading capture = observed_by(daemon, [&] { return job.work(); });
    const auto ask = [&] { daemon.answer(query); };
    const double first = milliseconds_of(ask);
    const double again = milliseconds_of(ask);
    return Reading{again, fmt::format("first {:.0f} ms, {:.0f} MiB; capture: {}", first,
                                      resident_mib(daemon.process().pid()), capture.note)};
  };
}

}  // namespace

void add_daemon_suites(Suites& suites) {
  suites.push_back(by_mechanism("attach", "ms to ready", time_to_ready));
  suites.push_back(by_mechanism("detach", "ms", time_to_detach));
  suites.push_back(by_mechanism("idle", "% of a core", idle_share));
  suites.push_back({"memory",
                    "MiB resident",
                    {{"after 1 s of churn", resident_after_churn(1000)},
                     {"after 5 s of churn", resident_after_churn(5000)}},
                    3});
  const Args top = {"top", "--once"};
  const Args pprof = {"export", "-o", "-"};
  suites.push_back({"queries",
                    "ms, once symbolized",
                    {{"top, 100k stacks", query_time(100'000, top)},
                     {"top, 1M stacks", query_time(1'000'000, top)},
                     {"export, 100k stacks", query_time(100'000, pprof)},
                     {"export, 1M stacks", query_time(1'000'000, pprof)}},
                    3});
}

}  // namespace allocprof::test
