// What probes add to an allocation in D, and to a collection.
#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

Workload d_workload(const std::string& command) { return {{program("d_heap")}, command, "up"}; }

// The function starts with a push, which is the cheapest kind of trap. Its address is its offset too.
Reading d_under_empty_uprobe() {
  const char* runtime = "/usr/lib/x86_64-linux-gnu/libdruntime-ldc-shared.so.100";
  const std::string symbol = output_of({"sh", "-c", "nm -D \"$0\" | grep 'Gcx10smallAlloc.*ZPv$'", runtime});
  Job job(d_workload("time-orders"));
  const Fd probe = empty_uprobe(job.process().pid(), runtime, std::stoull(symbol, nullptr, 16));
  return {job.work()};
}

Reading d_allocation(const Args& flags) {
  Job job(d_workload("time-orders"));
  Daemon daemon(Args{"--pid", job.process().id(), "--max-overhead", "off", "--ring-size", "64M"} + flags);
  // The first stacks make the daemon read unwind tables and types.
  job.work();
  daemon.profile();
  return observed_by(daemon, [&] { return job.work(); });
}

Reading d_collection(bool is_profiled, bool blocks_die) {
  Job job(d_workload("time-collect"));
  std::optional<Daemon> daemon;
  if (is_profiled) daemon.emplace(Args{"--pid", job.process().id(), "--exact", "--ring-size", "512M"});
  job.process().write_line(blocks_die ? "many-orders orders up" : "many-orders up");
  read_until(job.process(), "up");
  const std::string note =
      daemon ? std::to_string(daemon->profile().labelled("allocator", "d").sum("inuse_objects")) + " tracked"
             : "";
  return {job.work() / 1e6, note};
}

}  // namespace

void add_d_suites(Suites& suites) {
  suites.push_back({"d-allocation",
                    "ns",
                    {{kNative, [] { return Reading{Job(d_workload("time-orders")).work()}; }},
                     {kFloor, d_under_empty_uprobe},
                     {"--sample 512k", [] { return d_allocation({"--sample", "512k"}); }},
                     {"every call", [] { return d_allocation({"--sample", "1"}); }}}});
  for (const bool die : {false, true}) {
    suites.push_back({die ? "d-collection-dead" : "d-collection-live",
                      "ms",
                      {{kNative, [=] { return d_collection(false, die); }},
                       {"--exact", [=] { return d_collection(true, die); }}}});
  }
}

}  // namespace allocprof::test
