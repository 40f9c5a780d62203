// The gate in CPython's allocator tables. Python's own counts and tracemalloc give the right values.
#include "tests/system/support/conda.h"
#include "tests/system/support/python_prompt.h"
#include "tests/system/support/python_versions.h"
#include "tests/system/support/script.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

int64_t live_orders(const Profile& profile) {
  return profile.through({"keep_orders"}).labelled("type", "Order").sum("inuse_objects");
}

double relative_error(const Json& row) {
  return row.at("live_bytes_error").get<double>() / row.at("live_bytes").get<double>();
}

// The first line truly holds nothing, and the tuples are all there.
void expect_doubt_about_line_alone(const Json& by_site, const Json& by_type) {
  EXPECT_GE(relative_error(by_site.at("sites").at(0)), 1);
  EXPECT_LT(relative_error(by_site.at("total")), 0.2);
  EXPECT_EQ(by_type.at("sites").at(0).at("type"), "tuple");
  EXPECT_LT(relative_error(by_type.at("sites").at(0)), 0.2);
}

class HostPythonGate : public EachPythonTest {
 protected:
  bool has_tracer() const { return PythonPrompt(python_).evaluate("sys.version_info >= (3, 13)") == "True"; }
};

TEST_P(HostPythonGate, ExactCountsEachBlockOnceAsPythonDoes) {
  PythonPrompt python(python_);
  const Daemon daemon({"--pid", python.id(), "--exact"});
  const BlockCounts counts = count_blocks(python, daemon, "resize_and_keep(100)", 2);
  EXPECT_GT(counts.change_by_python, 1000);
  EXPECT_LE(std::abs(counts.change - counts.change_by_python), 20)
      << counts.change << " against " << counts.change_by_python;
  EXPECT_EQ(daemon.status_of(python.id()).at("mode"), "gate");
  EXPECT_THAT(daemon.log(), Not(HasSubstr("go around the gate")));
}

TEST_P(HostPythonGate, ALineBesideChurnHoldsWhatTracemallocSays) {
  const std::string work = "keep_labels_beside_churn(300_000)";
  // Every label is the same size.
  const double expected = 100 * traced_bytes(python_, "keep_labels_beside_churn(3000)", "label");
  PythonPrompt python(python_);
  const Daemon daemon({"--pid", python.id()});
  python.evaluate(work);
  EXPECT_NEAR(real_sum(daemon.profile().through({"label"}), "inuse_space"), expected, expected * 0.2);
  EXPECT_EQ(daemon.json({"top"}).at("sites").at(0).at("function"), "label");
}

TEST_P(HostPythonGate, AReusedTupleHasItsOwnLineOrIsMarked) {
  const bool is_seen = has_tracer();
  Args allocators{"PYTHONMALLOC="};
  // A free-threaded build refuses it.
  if (PythonPrompt(python_).evaluate("sys.abiflags") != "t") allocators.emplace_back("PYTHONMALLOC=malloc");
  for (const std::string& allocator : allocators) {
    SCOPED_TRACE(allocator);
    PythonPrompt python(python_, {allocator});
    const Daemon daemon({"--pid", python.id(), "--exact"});
    python.evaluate("blocks(), keep_reused_tuples(500)");
    const Json first = daemon.json({"top"}).at("sites").at(0);
    EXPECT_EQ(first.at("function"), is_seen ? "make_tuple" : "drop_tuple");
    EXPECT_EQ(first.at("live_objects"), 500);
    const std::string table = daemon.answer({"top"});
    if (is_seen) {
      EXPECT_THAT(table, Not(ContainsRegex("~[^\n]*make_tuple")));
    } else {
      EXPECT_THAT(table, ContainsRegex("~[^\n]*drop_tuple"));
      EXPECT_THAT(table, HasSubstr("reuses the memory of tuples"));
      const std::string saved = folder_ / "reused.pb.gz";
      daemon.answer({"export", "-o", saved});
      expect_doubt_about_line_alone(daemon.json({"top"}), daemon.json({"top", "--by", "type"}));
      expect_doubt_about_line_alone(cli_json({"top", saved}), cli_json({"top", saved, "--by", "type"}));
    }
  }
}

TEST_P(HostPythonGate, ABusyProcessThatBeginsToKeepReusedTuplesHasThemSeen) {
  if (!has_tracer()) GTEST_SKIP() << "the reference tracer came with Python 3.13";
  const double expected = 100 * traced_bytes(python_, "keep_reused_tuples(3000)", "make_tuple");
  PythonPrompt python(python_);
  const Daemon daemon({"--pid", python.id()});
  python.evaluate("churn(300_000), keep_reused_tuples(300_000)");
  const Profile profile = daemon.profile();
  EXPECT_NEAR(real_sum(profile.through({"make_tuple"}), "inuse_space"), expected, expected * 0.2);
  EXPECT_LT(real_sum(profile.through({"drop_tuple"}), "inuse_space"), expected * 0.1);
}

TEST_P(HostPythonGate, TracemallocMayStartAndStopInAnyOrder) {
  PythonPrompt python(python_);
  const std::string plain = python.evaluate("hooks()");
  python.evaluate("tracemalloc.start()");
  Daemon daemon({"--pid", python.id(), "--exact"});
  python.evaluate("keep_orders(100), tracemalloc.stop(), keep_orders(100)");
  python.evaluate("tracemalloc.start(), keep_orders(100), kept.extend([label(n) for n in range(100)])");
  EXPECT_EQ(live_orders(daemon.profile()), 300);
  EXPECT_EQ(python.number("traced_bytes(label)"), 100 * python.number("sys.getsizeof(kept[-1])"));
  python.evaluate("kept.clear()");
  EXPECT_EQ(live_orders(daemon.profile()), 0);

  EXPECT_EQ(daemon.stop(SIGTERM), 0);
  // An early 3.13 leaves its own tracer behind, so only the tables are compared.
  EXPECT_EQ(python.evaluate("tracemalloc.stop() or hooks()[:15] == " + plain + "[:15]"), "True");
}

TEST_P(HostPythonGate, AForkedChildHasItAndABusyProcessLosesItAtDetach) {
  PythonPrompt python(python_);
  const std::string plain = python.evaluate("hooks()");
  const Daemon daemon({"--pid", python.id(), "--exact"});
  EXPECT_NE(python.evaluate("hooks()"), plain);
  const std::string child = python.evaluate("in_child(keep_orders, 200)");
  EXPECT_EQ(live_orders(daemon.profile({"--pid", child})), 200);
  daemon.answer({"detach"});
  EXPECT_EQ(python.evaluate("hooks()"), plain);

  python.evaluate("spin(2)");
  for (int round = 0; round < 2; ++round) {
    daemon.answer({"attach", "--pid", python.id(), "--sample", "4m"});
    ASSERT_TRUE(eventually([&] { return python.evaluate("hooks()") != plain; }));
    daemon.answer({"detach"});
    EXPECT_EQ(python.evaluate("hooks()"), plain);
  }
}

TEST_P(HostPythonGate, RunHasItFromTheStartAndNoFastNever) {
  const Args command{python_, "-S", "-c", "class Order: pass\nkept = [Order() for _ in range(300)]"};
  const auto orders = [&](const Args& flags) {
    return profile_run(flags, command).labelled("type", "Order").sum("alloc_objects");
  };
  EXPECT_EQ(orders({"--exact"}), 300);
  EXPECT_EQ(orders({"--exact", "--no-fast"}), 0);
}

TEST_P(HostPythonGate, ItGoesBeneathTheDebugHooks) {
  PythonPrompt python(python_, {"PYTHONMALLOC=debug"});
  const Daemon daemon({"--pid", python.id(), "--exact"});
  python.evaluate("kept.extend([label(n) for n in range(300)])");
  EXPECT_EQ(daemon.profile().through({"label"}).sum("inuse_objects"), 300);
  python.evaluate("kept.clear()");
  EXPECT_EQ(daemon.profile().through({"label"}).sum("inuse_objects"), 0);
}

TEST_P(HostPythonGate, ItsOwnMemoryIsNeitherMappedNorResident) {
  PythonPrompt python(python_);
  const Daemon daemon({"--pid", python.id(), "--exact", "--record", "mapped,resident"});
  ASSERT_EQ(daemon.status_of(python.id()).at("mode"), "gate");
  EXPECT_EQ(daemon.profile({"--profile", "mapped"}).sum("alloc_space"), 0);
  // These spread over the whole of the gate's table, of 9 MiB.
  python.evaluate("kept.extend([label(n) for n in range(4000)])");
  const int64_t kept = python.number("sum(map(sys.getsizeof, kept))");
  EXPECT_LT(daemon.profile({"--profile", "resident"}).sum("inuse_space"), kept + (1 << 20));
}

// One from before the reference tracer, and one with it.
INSTANTIATE_TEST_SUITE_P(, HostPythonGate, testing::ValuesIn(chosen_pythons("/usr/bin/python3.11 3.13")));

using HostPythonPeers = SystemTest;

TEST_F(HostPythonPeers, MemrayMayStartBeforeOrAfter) {
  const auto prefix = conda_prefix({"python=3.13", "flask", "gunicorn", "pandas", "memray"});
  if (!prefix) GTEST_SKIP() << kNoMicromamba;
  const std::string first = "('" + folder_ / "first.bin" + "')",
                    second = "('" + folder_ / "second.bin" + "')";
  PythonPrompt python(*prefix + "/bin/python");
  python.evaluate("start_memray" + first);
  const Daemon daemon({"--pid", python.id(), "--sample", "1k"});
  python.evaluate("keep_orders(10_000)");
  EXPECT_GE(python.number("stop_memray" + first), 10'000);
  python.evaluate("keep_orders(10_000), start_memray" + second + ", keep_orders(10_000)");
  EXPECT_GE(python.number("stop_memray" + second), 10'000);
  EXPECT_NEAR(static_cast<double>(live_orders(daemon.profile())), 30'000, 3000);
}

}  // namespace
}  // namespace allocprof::test
