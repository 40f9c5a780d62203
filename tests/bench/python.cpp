// What sampling Python's objects costs after a late attach with no flags, beside memray and tracemalloc, and
// how right it is. As for the gate, a profiled process and an unprofiled one take short turns, and the median
// pair counts.
#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include "tests/bench/instruments.h"
#include "tests/system/support/conda.h"
#include "tests/system/support/python_prompt.h"
#include "tests/system/support/script.h"

namespace allocprof::test {
namespace {

constexpr int kPythonTurnCount = 31;
constexpr int kPeerTurnCount = 5;  // Their cost is far above the noise, and their turns are long.

// ALLOCPROF_BENCH_PYTHON may name another interpreter that has the packages.
std::string python_with_peers() {
  if (const char* chosen = std::getenv("ALLOCPROF_BENCH_PYTHON")) return chosen;
  const auto prefix = conda_prefix({"python=3.13", "flask", "gunicorn", "pandas", "memray"});
  if (!prefix) throw std::runtime_error(kNoMicromamba);
  return *prefix + "/bin/python";
}

Workload python_turns(const std::string& work, const std::string& peer = "") {
  return {{python_with_peers(), source_path("tests/bench/python/turns.py"), work},
          "go",
          "",
          {"PEER=" + peer, "PYTHONPYCACHEPREFIX=" + build_path("pycache")}};
}

Reading python_attached(const std::string& work) {
  const Args core = on_core(usable_cores().back());
  Job plain(python_turns(work), core), profiled(python_turns(work), core);
  Daemon daemon({"--pid", profiled.process().id()});
  for (int turn = 0; turn < 3; ++turn) profiled.work();  // Spends the burst.
  return observed_by(daemon, [&] { return take_turns(plain, profiled, kPythonTurnCount); });
}

Contender python_peer(const std::string& name, const std::string& work, const std::string& peer) {
  return {name, [=] {
            const Args core = on_core(usable_cores().back());
            Job plain(python_turns(work), core), profiled(python_turns(work, peer), core);
            return Reading{take_turns(plain, profiled, peer.empty() ? kPythonTurnCount : kPeerTurnCount)};
          }};
}

// `work` leaves a little over 20 MB at the one line of `function`.
Contender python_line(const std::string& name, const std::string& work, const std::string& function) {
  return {name, [=] {
            const double traced = traced_bytes(python_with_peers(), work, function);
            PythonPrompt python(python_with_peers());
            const Daemon daemon({"--pid", python.id()});
            python.evaluate("churn(1_000_000), " + work);
            const double estimate = real_sum(daemon.profile().through({function}), "inuse_space");
            return Reading{estimate / traced, "", {{"MB by tracemalloc", traced / 1e6}}};
          }};
}

Reading python_exact_blocks() {
  PythonPrompt python(python_with_peers());
  const Daemon daemon({"--pid", python.id(), "--exact"});
  const BlockCounts counts = count_blocks(python, daemon, "resize_and_keep(100), keep_orders(4000)", 125);
  return {static_cast<double>(std::abs(counts.change - counts.change_by_python)),
          fmt::format("{} events lost", daemon.json({"status"}).at("lost_events").dump()),
          {{"blocks allocated", static_cast<double>(counts.allocated)},
           {"change by Python's count", static_cast<double>(counts.change_by_python)}}};
}

}  // namespace

void add_python_suites(Suites& suites) {
  for (const std::string work : {"flask", "flask-leaking", "pandas", "objects"}) {
    suites.push_back({"python-" + work,
                      "times unprofiled",
                      {python_peer("unprofiled", work, ""),
                       {"attached", [=] { return python_attached(work); }},
                       python_peer("memray", work, "memray"),
                       python_peer("memray, with objects", work, "memray-objects"),
                       python_peer("tracemalloc", work, "tracemalloc")}});
  }
  suites.push_back({"python-live-bytes",
                    "times tracemalloc's",
                    {python_line("strings beside churn", "keep_labels_beside_churn(220_000)", "label"),
                     python_line("tuples from a free list", "keep_reused_tuples(160_000)", "make_tuple")}});
  suites.push_back({"python-exact-blocks", "blocks from Python's", {{"--exact", python_exact_blocks}}, 1});
}

}  // namespace allocprof::test
