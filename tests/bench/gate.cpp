// What the gate costs. A machine's speed drifts by more than that, so each reading is itself a ratio: a
// profiled process and an unprofiled one take short turns on one core, and the median pair of turns counts.
#include <fmt/core.h>

#include "tests/bench/instruments.h"
#include "tests/system/support/usage.h"

namespace allocprof::test {
namespace {

struct Turns {
  Workload workload;
  int count = 0;
  bool one_core = true;
};

constexpr const char* kSqlTurn =
    "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 6000) "
    "SELECT i, printf('%x-%d', i * 2654435761, i % 97) AS word FROM n; CREATE INDEX by_word ON t(word); "
    "SELECT count(DISTINCT upper(word)) FROM t; DROP TABLE t; SELECT 'done';";

constexpr const char* kPythonTurns = R"(
import json, sys
print("up")
for _ in sys.stdin:
    rows = [{"id": i, "name": f"row {i}", "tags": [i % 7, str(i)]} for i in range(3000)]
    sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"])
    print("done")
)";

// Every turn is a new compiler, which pays for its exec and for its burst of exact samples.
constexpr const char* kCompilerTurns = R"(echo up; while read -r _; do
  echo '#include <regex>
  bool f(const char* s) { return std::regex_match(s, std::regex("a+")); }' | clang++-19 -xc++ -c -o /dev/null -
  echo done
done)";

Workload with_environment(Workload workload, const Args& environment) {
  workload.environment = workload.environment + environment;
  return workload;
}

Args placed(const Turns& turns) { return turns.one_core ? on_core(usable_cores().back()) : Args{}; }

// `base` is the environment of both processes, and `profiling` and `wrapper` are for one of them.
Contender beside(const std::string& name, const Turns& turns, const Args& base, const Args& profiling,
                 const Args& wrapper = {}) {
  return {name, [=] {
            Job plain(with_environment(turns.workload, base), placed(turns));
            Job profiled(with_environment(turns.workload, base + profiling), wrapper + placed(turns));
            return Reading{take_turns(plain, profiled, turns.count)};
          }};
}

Reading beside_attached(const Turns& turns) {
  Job plain(turns.workload, placed(turns));
  Job profiled(turns.workload, placed(turns));
  Daemon daemon({"--pid", profiled.process().id(), "--fast"});
  profiled.work();  // Spends the burst.
  daemon.json({"status"});
  const double before = processor_milliseconds(daemon.process().pid());
  double ratio = 0;
  const double elapsed = milliseconds_of([&] { ratio = take_turns(plain, profiled, turns.count); });
  const double used = processor_milliseconds(daemon.process().pid()) - before;
  return {ratio, fmt::format("daemon {:.1f}% of a core", 100 * used / elapsed)};
}

Reading pause_at_attach(const Args& argv) {
  Child target(argv);
  target.read_line();
  Daemon daemon({"--pid", target.id(), "--fast"});
  const std::optional<double> pause = reported_pause(daemon);
  if (!pause) throw std::runtime_error("the daemon reports no pause: " + daemon.log());
  return {*pause};
}

}  // namespace

void add_gate_suites(Suites& suites) {
  const auto add = [&](const std::string& name, const Turns& turns) {
    suites.push_back(
        {"gate-" + name,
         "times unprofiled",
         {beside("unprofiled", turns, {}, {}),
          beside("gate, no daemon", turns, {}, {"LD_PRELOAD=" + build_path("gate/allocprof-gate.so")}),
          beside("run", turns, {}, {}, {cli_path(), "run", "-o", "/dev/null", "--"}),
          {"attached, fast", [=] { return beside_attached(turns); }},
          beside("jemalloc prof:true", turns, {"LD_PRELOAD=libjemalloc.so.2"}, {"MALLOC_CONF=prof:true"}),
          beside("tcmalloc sampling", turns, {"LD_PRELOAD=libtcmalloc.so.4"},
                 {"TCMALLOC_SAMPLE_PARAMETER=524288"})}});
  };
  add("churn", {{{program("churn")}, "1 5"}, 201});
  add("threads", {{{program("churn")}, "8 20"}, 51, false});
  add("sqlite3", {{{"sqlite3", "-init", "/dev/null", ":memory:"}, kSqlTurn, "SELECT 'up';"}, 101});
  add("cpython", {{{"/usr/bin/python3", "-u", "-c", kPythonTurns}, "go", "", {"PYTHONMALLOC=malloc"}}, 101});
  add("clang", {{{"sh", "-c", kCompilerTurns}, "go"}, 1});

  const auto pausing = [](const std::string& name, const Args& argv) {
    return Contender{name, [=] { return pause_at_attach(argv); }};
  };
  suites.push_back(
      {"gate-pause",
       "ms stopped",
       {pausing("one idle thread", {program("gate_target")}),
        pausing("7 threads, busy", {program("gate_target"), "busy"}),
        pausing("clang's libraries", {"env", "LD_PRELOAD=libclang-cpp.so.19.1", program("gate_target")})}});
}

}  // namespace allocprof::test
