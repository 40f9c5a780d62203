#include <filesystem>
#include <sstream>

#include "tests/system/support/script.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

constexpr const char* kPython = "/usr/bin/python3.11";

// The first line of each script is line 1.
constexpr const char* kDictsAndStrings = R"(import os, sys
def build():
    dicts = [{"id": None, "name": None} for _ in range(DICTS)]
    strings = ["x" * (100_000 + i) for i in range(STRINGS)]
    return dicts, strings
kept = build()
if "tracemalloc" in sys._xoptions:
    import tracemalloc
    sizes = {one.traceback[0].lineno: one.size for one in tracemalloc.take_snapshot().statistics("lineno")
             if one.traceback[0].filename == __file__}
    print(sizes[3], sizes[4], flush=True)
os._exit(0)
)";

class HostPython : public SystemTest {
 protected:
  Args command(const std::string& text, const Args& flags = {}) const {
    write_file(folder_ / "main.py", text);
    return Args{kPython, "-S", "-u"} + flags + Args{folder_ / "main.py"};
  }

  Profile profile_of(const Args& argv, const Args& flags = {"--exact"}, const Args& environment = {}) {
    output_of(Args{cli_path(), "run", "-o", file_} + flags + Args{"--"} + argv, {.environment = environment});
    return read_pprof(file_);
  }

  static std::string with_dicts(int count, int strings = 50) {
    std::string text = kDictsAndStrings;
    text.replace(text.find("STRINGS"), 7, std::to_string(strings));
    return text.replace(text.find("DICTS"), 5, std::to_string(count));
  }

  std::pair<double, double> tracemalloc_of(const std::string& text) const {
    std::istringstream sizes(output_of(command(text, {"-X", "tracemalloc"})));
    std::pair<double, double> both;
    sizes >> both.first >> both.second;
    return both;
  }

  std::string file_ = folder_ / "python.pb.gz";
};

using Python = SystemTest;

// Guests lack its library, without which it can do no more than this.
TEST_F(Python, ItsProgramsPassTheVerifier) {
  const std::string file = folder_ / "python.pb.gz";
  output_of({cli_path(), "run", "--exact", "-o", file, "--", kPython, "-V"});
  const Json image = cli_json({"tree", file}).at("images").back();
  EXPECT_EQ(image.at("collections").at(0).at("allocator"), "python") << image.dump();
  EXPECT_THAT(image.dump(), Not(HasSubstr("frame walker")));
}

TEST_F(HostPython, LinesRankAsTracemallocHasThem) {
  for (const int count : {2000, 6000}) {
    const auto [dicts, strings] = tracemalloc_of(with_dicts(count, 5));
    const Profile profile = profile_of(command(with_dicts(count, 5)));
    EXPECT_NEAR(real_sum(on_line(profile, "main.py", 3), "inuse_space"), dicts, dicts / 8);
    EXPECT_NEAR(real_sum(on_line(profile, "main.py", 4), "inuse_space"), strings, strings / 100);

    const Json sites = cli_json({"top", file_}).at("sites");
    EXPECT_EQ(sites.at(0).at("line"), dicts > strings ? 3 : 4);
    EXPECT_EQ(sites.at(1).at("line"), dicts > strings ? 4 : 3);
    EXPECT_EQ(sites.at(0).at("function"), "build.<locals>.<listcomp>");
  }
}

TEST_F(HostPython, WithoutTheGatePoolsAreMarkedAndAreNoLinesOwn) {
  const auto [dicts, strings] = tracemalloc_of(with_dicts(60'000));
  profile_of(command(with_dicts(60'000)), {"--exact", "--no-fast"});
  const Json sites = cli_json({"top", file_}).at("sites");
  EXPECT_EQ(sites.at(0).at("function"), "(pools of small objects)");
  EXPECT_EQ(sites.at(0).at("estimated"), true);
  EXPECT_NEAR(sites.at(0).at("live_bytes").get<double>(), dicts, dicts / 8);
  EXPECT_EQ(sites.at(1).at("line"), 4);
  EXPECT_NEAR(sites.at(1).at("live_bytes").get<double>(), strings, strings / 100);
  EXPECT_EQ(cli_json({"top", file_, "--by", "type"}).at("sites").at(0).at("type"),
            "pool of small objects (approximate)");
  for (const char* moment : {"now", "peak"})
    EXPECT_EQ(cli_json({"top", file_, "--at", moment}).at("exact"), false) << moment;
  EXPECT_THAT(output_of({cli_path(), "top", file_}), HasSubstr("whole pools"));
}

TEST_F(HostPython, WithoutPymallocSmallObjectsAreExact) {
  const double dicts = tracemalloc_of(with_dicts(15'000)).first;
  const Profile profile = profile_of(command(with_dicts(15'000)), {"--exact"}, {"PYTHONMALLOC=malloc"});
  EXPECT_NEAR(real_sum(on_line(profile, "main.py", 3), "inuse_space"), dicts, dicts / 200);
  EXPECT_THAT(profile.labelled("allocator", "python").samples, IsEmpty());
}

TEST_F(HostPython, FramesAreMergedInOrderAndOutliveTheirCode) {
  const Profile profile = profile_of(command(R"py(import os, _thread, zlib
def größe(_):
    return bytes(300_000)
def outer():
    return sorted([1], key=größe)
outer()
for i in range(30):
    exec(compile("\n" * i + "bytes(200_000)", f"made_{i:02}.py", "exec"))
def squeeze():
    zlib.compress(b"x")
    done.release()
done = _thread.allocate_lock(); done.acquire()
_thread.start_new_thread(squeeze, ()); done.acquire()
if os.fork() == 0:
    kept = bytes(400_000); os._exit(0)
os.wait()
)py"));
  const char* loop = "_PyEval_EvalFrameDefault";
  EXPECT_EQ(on_line(profile, "main.py", 3)
                .through({"größe", loop, "outer", "<module>", loop, "PyEval_EvalCode"})
                .labelled("allocator", "glibc")
                .sum("alloc_space"),
            300'033);
  for (int i = 0; i < 30; i++) {
    const std::string file = (i < 10 ? "made_0" : "made_") + std::to_string(i) + ".py";
    EXPECT_EQ(on_line(profile, file, i + 1).labelled("allocator", "glibc").sum("alloc_space"), 200'033)
        << file;
  }
  EXPECT_GT(on_line(profile, "main.py", 10).through({"deflateInit2_", "squeeze"}).sum("alloc_space"),
            200'000);
  EXPECT_EQ(on_line(profile, "main.py", 15).labelled("allocator", "glibc").sum("inuse_space"), 400'033);
}

TEST_F(HostPython, AThreadWithoutTheLockHasItsOwnFrames) {
  const Profile profile = profile_of(command(R"(import ctypes, threading
malloc = ctypes.CDLL(None).malloc
def first():
    for _ in range(500): malloc(70_001)
def second():
    for _ in range(500): malloc(90_001)
threads = [threading.Thread(target=work) for work in (first, second)]
for thread in threads: thread.start()
for thread in threads: thread.join()
)"));
  EXPECT_EQ(on_line(profile, "main.py", 4).at("ffi_call"), kept(500, 70'001));
  EXPECT_EQ(on_line(profile, "main.py", 6).at("ffi_call"), kept(500, 90'001));
}

TEST_F(HostPython, AttachingGivesLinesPausesAndFreedPools) {
  Child python(command(R"(import gc, os
gc.disable(); print("up"); os.read(0, 1)
large = bytes(5_000_000)
small = [(i, i) for i in range(100_000)]
print("full"); os.read(0, 1)
del small; gc.collect(); gc.collect(0); gc.collect()
print("empty"); os.read(0, 1)
)"));
  python.read_line();
  const Daemon daemon({"--pid", python.id(), "--exact", "--no-fast"});
  python.write_line("");
  python.read_line();
  EXPECT_EQ(on_line(daemon.profile(), "main.py", 3).labelled("allocator", "glibc").totals(),
            kept(1, 5'000'033));
  // A pair takes 64 bytes and its number 32.
  EXPECT_NEAR(
      real_sum(on_line(daemon.profile(), "main.py", 4).labelled("allocator", "python"), "inuse_space"), 9.6e6,
      0.3e6);
  python.write_line("");
  python.read_line();
  EXPECT_LT(on_line(daemon.profile(), "main.py", 4).sum("inuse_space"), 100'000);
  EXPECT_EQ(daemon.status_of(python.id()).at("collections").at(0).at("count"), 3);
}

// Each piece of code takes the place of the last. Over budget, no probe sees the last one go.
TEST_F(HostPython, MappingsAndFaultsHaveTheirFramesOverBudgetToo) {
  Child python(command(R"py(import mmap
def reserve():
    return mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE)
kept = []
while True:
    while input("up\n") == "spin": all(bytes(1000) for _ in range(100_000))
    kept.append(reserve())
    kept[-1][::4096] = bytes(2048)
    for i in range(20): exec(compile("\n" * i + "mmap.mmap(-1, 3 << 20)", "made.py", "exec"))
)py"));
  python.read_line();
  const Daemon daemon(
      {"--pid", python.id(), "--record", "mapped,resident", "--no-fast", "--max-overhead", "0.01"});
  const auto step = [&](const char* name) {
    python.write_line(name);
    python.read_line();
  };
  step("map");
  ASSERT_TRUE(eventually([&] {
    step("spin");
    return daemon.status_of(python.id()).at("mode") == "windows";
  }));
  step("map");

  const Profile mapped = daemon.profile({"--profile", "mapped"});
  EXPECT_EQ(on_line(mapped, "main.py", 3).through({"reserve", "<module>", "PyEval_EvalCode"}).totals(),
            kept(2, 8 << 20));
  for (int line = 1; line <= 20; line++)
    EXPECT_EQ(on_line(mapped, "made.py", line).totals(), (Totals{2, 6 << 20, 0, 0})) << line;
  EXPECT_EQ(daemon.json({"top", "--profile", "mapped"}).at("sites").at(0).at("function"), "reserve");
  EXPECT_NEAR(real_sum(on_line(daemon.profile({"--profile", "resident"}), "main.py", 8), "inuse_space"),
              16 << 20, 600'000);
}

TEST_F(HostPython, TheGateKeepsTheLines) {
  const Profile profile = profile_of(command("for _ in range(20):\n    bytes(20_000_000)\n"), {"--fast"});
  EXPECT_NEAR(real_sum(on_line(profile, "main.py", 2), "alloc_space"), 400e6, 20e6);
}

// Only the walkers load the constant of mix(). The second half of that instruction must start with zeros, so
// a daemon in which it does not has walkers that the verifier refuses.
TEST_F(HostPython, AVerifierThatRefusesItsWalkerCostsOnlyPython) {
  using std::string_literals::operator""s;
  std::filesystem::copy(cli_path(), folder_ / "allocprof");
  copy_replacing(daemon_path(), folder_ / "allocprofd", "\0\0\0\0\xb8\xfe\xe8\xd6"s,
                 "\0\1\0\0\xb8\xfe\xe8\xd6"s);
  std::filesystem::permissions(folder_ / "allocprofd", std::filesystem::perms::owner_all);
  output_of(Args{folder_ / "allocprof", "run", "--exact", "-o", file_, "--"} + command("bytes(9_000_000)"));
  EXPECT_THAT(cli_json({"tree", file_}).dump(),
              ContainsRegex("python heap is not covered: the kernel refused"));
  const Profile profile = read_pprof(file_);
  EXPECT_THAT(profile.through({"<module>"}).samples, IsEmpty());
  EXPECT_GT(profile.at("PyEval_EvalCode").alloc_space, 9'000'000);
}

TEST_F(HostPython, AnotherVersionOrLayoutGivesNativeFramesAndSaysSo) {
  using std::string_literals::operator""s;
  const std::tuple<std::string, std::string, std::string> changes[] = {
      // Py_Version, which nothing in the interpreter reads.
      {"\xf0\x02\x0b\x03\0\0\0\0"s, "\xf0\x02\x63\x03\0\0\0\0"s, "Python 3.99.2 .*only 3.9 to 3.14"},
      {"\xf0\x02\x0b\x03\0\0\0\0"s, "\xb1\x00\x0b\x03\0\0\0\0"s, "Python 3.11.0 .*alpha and beta"},
      // In PyFrame_GetLasti, which this script never calls, the offset of a code object's instructions.
      {"\x48\x8b\x40\x38\x48\x8d\x91\xb8"s, "\x48\x8b\x40\x38\x48\x8d\x91\xc0"s,
       "Python 3.11.2 .*PyFrame_GetLasti shows another layout"}};
  for (const auto& [from, to, message] : changes) {
    const TempDir folder;
    copy_replacing(kPython, folder / "python", from, to);
    std::filesystem::permissions(folder / "python", std::filesystem::perms::owner_all);
    const Profile profile = profile_of({folder / "python", "-S", "-c", "bytes(9_000_000)"});
    EXPECT_THAT(cli_json({"tree", file_}).dump(), ContainsRegex(message));
    EXPECT_THAT(profile.through({"<module>"}).samples, IsEmpty());
    EXPECT_THAT(profile.labelled("allocator", "python").samples, IsEmpty());
    EXPECT_GT(profile.at("PyEval_EvalCode").alloc_space, 9'000'000);
  }
}

}  // namespace
}  // namespace allocprof::test
