// How much each profiler slows each workload.
#include <filesystem>

#include "tests/bench/instruments.h"

namespace allocprof::test {
namespace {

struct Profiler {
  std::string name;
  std::function<Reading(const Workload&)> measure;
};

Reading unprofiled(const Workload& workload) { return {Job(workload).work()}; }

Reading under_empty_uprobe(const Workload& workload) {
  Job job(workload);
  const Fd probe = empty_uprobe(job.process().pid());
  return {job.work()};
}

auto attached(const Args& flags) {
  return [=](const Workload& workload) {
    Job job(workload);
    Daemon daemon(Args{"--pid", job.process().id()} + flags);
    return observed_by(daemon, [&] { return job.work(); });
  };
}

Reading under_wrapper(const Workload& workload, const Args& wrapper) {
  Job job(workload, wrapper);
  const double value = job.work();
  if (const Outcome end = job.process().finish(); end.status != 0) throw std::runtime_error(end.err);
  return {value};
}

auto launched(const Args& flags) {
  return [=](const Workload& workload) {
    const TempDir folder;
    return under_wrapper(workload, Args{cli_path(), "run", "-o", folder / "out.pb.gz"} + flags + Args{"--"});
  };
}

Reading under_heaptrack(const Workload& workload) {
  const TempDir folder;
  return under_wrapper(workload, {"heaptrack", "-o", folder / "out"});
}

// BCC wants the kernel's headers in one folder, and Debian splits them in two.
std::string merged_kernel_headers() {
  std::string merged = build_path("tests/bench/kernel-headers");
  if (std::filesystem::exists(merged)) return merged;
  output_of({"sh", "-ec", R"(
    arch=$(ls -dv /usr/src/linux-headers-*-amd64 | tail -n 1)
    rm -rf "$0.new" && mkdir "$0.new"
    cp -rsn "$arch/include" "$arch/arch" "$0.new"
    cp -rsn "${arch%-amd64}-common/include" "${arch%-amd64}-common/arch" "$0.new"
    mv "$0.new" "$0")",
             merged});
  return merged;
}

Reading under_memleak(const Workload& workload) {
  Job job(workload);
  Child memleak({"/usr/bin/python3", "-u", "/usr/sbin/memleak-bpfcc", "--pid", job.process().id(), "2"},
                {.environment = {"BCC_KERNEL_SOURCE=" + merged_kernel_headers()}});
  // Its first report is the only sign that its probes are in place.
  read_until(memleak, "outstanding allocations");
  return {job.work()};
}

std::vector<Profiler> profilers() {
  const Args sampled = {"--no-fast", "--sample", "512k", "--max-overhead", "off"};
  return {
      {kNative, unprofiled},
      {kFloor, under_empty_uprobe},
      {"sample 512k, no children", attached(sampled + Args{"--no-children"})},
      {"sample 512k, children", attached(sampled)},
      {"sample 512k, perf events", attached(sampled + Args{"--no-children", "--mechanism", "perf"})},
      {"adaptive, no children", attached({"--no-fast", "--no-children", "--max-overhead", "off"})},
      {"exact, no children", attached({"--no-fast", "--no-children", "--exact"})},
      {"exact, children", attached({"--no-fast", "--exact"})},
      {"attached, defaults", attached({})},
      {"attached, fast", attached({"--fast"})},
      {"run, defaults", launched({})},
      {"heaptrack", under_heaptrack},
      {"memleak", under_memleak},
  };
}

constexpr const char* kSqlWork =
    "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000) "
    "SELECT i, printf('%x-%d', i * 2654435761, i % 97) AS word FROM n; CREATE INDEX by_word ON t(word); "
    "SELECT count(DISTINCT upper(word)) FROM t; SELECT 'done';";

// On one line, which heaptrack needs of a command.
constexpr const char* kPythonWork =
    "import json, sys; print('up'); input(); "
    "rows = lambda: [{'id': i, 'name': f'row {i}', 'tags': [i % 7, str(i)]} for i in range(3000)]; "
    "[len(sorted(json.loads(json.dumps(rows())), key=lambda row: row['name'])) for _ in range(4)]; "
    "print('done'); sys.stdin.read()";

}  // namespace

void add_overhead_suites(Suites& suites) {
  const auto add = [&](const std::string& name, const std::string& unit, const Workload& workload) {
    Suite& suite = suites.emplace_back(Suite{name, unit});
    for (const Profiler& profiler : profilers()) {
      suite.contenders.push_back({profiler.name, [=] { return profiler.measure(workload); }});
    }
  };
  add("churn", "CPU ns a pair", {{program("churn")}, "1 300"});
  add("threads", "CPU ns a pair, 8 threads", {{program("churn")}, "8 300"});
  add("sqlite3", "ms", {{"sqlite3", "-init", "/dev/null", ":memory:"}, kSqlWork, "SELECT 'up';"});
  add("cpython", "ms", {{"/usr/bin/python3", "-u", "-c", kPythonWork}, "go", "", {"PYTHONMALLOC=malloc"}});
}

}  // namespace allocprof::test
