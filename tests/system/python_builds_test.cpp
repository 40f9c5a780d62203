// Each version and build of CPython, attached to late. tests/python/matrix runs these on all of them.
#include <algorithm>
#include <cctype>
#include <filesystem>

#include "tests/system/support/conda.h"
#include "tests/system/support/python_versions.h"
#include "tests/system/support/script.h"
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

// A script of tests/python, which marks the lines that are looked for with a comment.
class PythonScript {
 public:
  explicit PythonScript(const std::string& name) : path_(source_path("tests/python/" + name)) {}

  const std::string& path() const { return path_; }
  int64_t line(const std::string& mark) const {
    const std::vector<std::string> lines = lines_of(contents(path_));
    const auto found =
        std::ranges::find_if(lines, [&](const std::string& text) { return text.ends_with("  # " + mark); });
    if (found == lines.end()) throw std::runtime_error(path_ + " has no line marked " + mark);
    return found - lines.begin() + 1;
  }
  Profile at(const Profile& profile, const std::string& mark) const {
    return on_line(profile, path_, line(mark));
  }
  bool is_site(const Json& row, const std::string& mark) const {
    return row.at("file") == path_ && row.at("line") == line(mark);
  }

 private:
  std::string path_;
};

void go_on(Child& python, const std::string& answer) {
  python.write_line("");
  ASSERT_EQ(python.read_line(), answer);
}

// Whether the stacks through these functions have these bytes, and only a little more for headers and the
// like.
bool has_python_frames(const Profile& profile, const std::vector<std::string>& functions, int64_t bytes) {
  const Profile wanted = profile.through(functions);
  const int64_t sum =
      wanted.sum("alloc_space") - wanted.through({"(pools of small objects)"}).sum("alloc_space");
  return sum >= bytes && sum < bytes + 20'000;
}

// What frames.py does before its first pause.
void expect_frames(const PythonScript& script, const Profile& profile) {
  const char* loop = "_PyEval_EvalFrameDefault";
  const auto large = [&](const std::string& mark) { return script.at(profile, mark); };
  EXPECT_TRUE(has_python_frames(large("callback"),
                                {"größe", loop, "outer", "<module>", loop, "PyEval_EvalCode"}, 300'000));
  EXPECT_TRUE(has_python_frames(large("constructor"), {"construct", "<module>"}, 310'000));
  EXPECT_TRUE(has_python_frames(large("unlocked"), {"ffi_call", "spin"}, 3 * 40 * 70'001));
  EXPECT_THAT(large("unlocked").through({"<module>"}).samples, IsEmpty());
  EXPECT_TRUE(has_python_frames(large("task"), {"leaf", "task", "run", "<module>"}, 2 * 320'000));
  for (int i = 0; i < 10; i++) {
    const Profile made = on_line(profile, "made_" + std::to_string(i) + ".py", 2 + 100 * i);
    EXPECT_TRUE(has_python_frames(made, {"<module>", "make_code", "<module>"}, 200'000)) << i;
  }
}

using HostPythonBuild = EachPythonTest;

TEST_P(HostPythonBuild, FramesInterleaveInThreadsTasksAndSubinterpreters) {
  const PythonScript script("frames.py");
  Child python({python_, script.path()});
  ASSERT_EQ(python.read_line(), "ready");
  // Such a build has no pools, and none of its objects come from malloc.
  const bool needs_gate = output_of({python_, "-VV"}).find("free-threading") != std::string::npos;
  const std::string version = output_of({python_, "-V"});
  EXPECT_THAT(output_of({cli_path(), "doctor", "--pid", python.id()}),
              HasSubstr(lines_of(version).at(0) + (needs_gate ? " (free-threaded), with its frames, types"
                                                              : ", with its frames, pools, types")));
  // Starting a sub-interpreter makes very many objects. At this interval every large block is still seen.
  const Args mode =
      needs_gate ? Args{"--sample", "2k", "--max-overhead", "off"} : Args{"--exact", "--no-fast"};
  const Daemon daemon(Args{"--pid", python.id()} + mode);
  go_on(python, "collected");
  const Profile profile = daemon.profile();
  expect_frames(script, profile);
  EXPECT_NEAR(real_sum(script.at(profile, "small"), "inuse_space"), 2000 * 480, 2000 * 480 * 0.2);
  EXPECT_EQ(daemon.status_of(python.id()).at("collections").at(0).at("count"), 2);

  go_on(python, "done");
  // Its file is "<string>", or from 3.14 "<script>".
  const Profile inner = on_line(script.at(daemon.profile(), "subinterpreter"), ">", 3);
  EXPECT_TRUE(has_python_frames(inner, {"inner", "<module>", "in_subinterpreter", "<module>"}, 330'000));
}

TEST_P(HostPythonBuild, TypesAreThoseOfTheObjects) {
  Child python({python_, PythonScript("objects.py").path()});
  ASSERT_EQ(python.read_line(), "ready");
  const Daemon daemon({"--pid", python.id(), "--exact"});
  go_on(python, "full");
  const Json rows = daemon.json({"top", "--by", "type", "--limit", "100"}).at("sites");
  const auto live = [&](const std::string& type, const char* column) {
    const std::vector<Json> found = having(rows, "type", type);
    return found.empty() ? 0 : found[0].at(column).get<double>();
  };
  for (const char* type : {"Session", "Point", "Vector"}) EXPECT_EQ(live(type, "live_objects"), 500) << rows;
  // A free list holds up to 100 objects from before the attach.
  for (const char* type : {"float", "int", "datetime.timedelta", "list", "dict", "(table of dict)"})
    EXPECT_NEAR(live(type, "live_objects"), 1500, 110) << type;

  python.write_line("");
  const Json sizes = Json::parse(python.read_line());
  for (const auto& [type, bytes] : sizes.items())
    EXPECT_NEAR(live(type, "live_bytes"), bytes.get<double>(), 2000) << type;
}

TEST_P(HostPythonBuild, LeaksRanksFirstTheLineThatFillsOneWorkersCache) {
  // The packages for the oldest version run on every other.
  const auto packages = conda_prefix({"python=3.9", "flask", "gunicorn"});
  if (!packages) GTEST_SKIP() << kNoMicromamba;
  const std::string socket = folder_ / "shop";
  Child server({python_, "-m", "gunicorn", "-w2", "-b", "unix:" + socket, "-c", "python:shop", "shop:app"},
               {.environment = {"PYTHONPATH=" + source_path("tests/python") + ":" + *packages +
                                    "/lib/python3.9/site-packages",
                                "PYTHONPYCACHEPREFIX=" + build_path("pycache"), "HOME=" + folder_.path()}});
  const int leaking = std::stoi(server.read_line());
  Child customers({python_, PythonScript("customers.py").path(), socket});
  ASSERT_EQ(customers.read_line(), "served");

  const Daemon daemon({"--pid", server.id()});
  Json view;
  ASSERT_TRUE(eventually([&] {
    view = daemon.json({"leaks"});
    return !having(having(view.at("sites"), "verdict", "leak"), "pids", Json::array({leaking})).empty();
  })) << daemon.answer({"leaks"});
  const Json& first = view.at("sites").at(0);
  EXPECT_TRUE(PythonScript("shop.py").is_site(first, "leak")) << daemon.answer({"leaks"});
  EXPECT_EQ(first.at("verdict"), "leak");
  EXPECT_EQ(first.at("pids"), Json::array({leaking}));
}

INSTANTIATE_TEST_SUITE_P(, HostPythonBuild, testing::ValuesIn(chosen_pythons("3.9 3.14t")),
                         [](const auto& one) {
                           std::string name = one.param;
                           std::ranges::replace_if(
                               name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
                           return name;
                         });

using HostPythonUse = SystemTest;

// The program holds copies of the library's variables, and neither file can be reached from outside.
TEST_F(HostPythonUse, ASharedLibpythonInAContainersVirtualEnvironment) {
  write_file(folder_ / "main.c", R"(#include <Python.h>
int main(int argc, char** argv) { return PyCode_Type.tp_name ? Py_BytesMain(argc, argv) : 1; })");
  output_of({"gcc", "-I/usr/include/python3.11", "-fno-pie", "-no-pie", "-o", folder_ / "python",
             folder_ / "main.c", "-lpython3.11"});
  const PythonScript script("frames.py");
  std::filesystem::create_directory(folder_ / "venv");
  constexpr const char* kEnter =
      R"(mount -t tmpfs none venv && python3.11 -m venv --without-pip --copies venv &&
    cp python venv/bin/python && cp /usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0 venv/lib &&
    LD_LIBRARY_PATH=$PWD/venv/lib exec venv/bin/python "$0")";
  Child container({"unshare", "--mount-proc", "--pid", "--kill-child", "env", "PATH=/usr/bin", "sh", "-c",
                   kEnter, script.path()},
                  {.directory = folder_.path()});
  ASSERT_EQ(container.read_line(), "ready");
  const Daemon daemon({"--pid", container.id(), "--exact"});
  go_on(container, "collected");
  expect_frames(script, daemon.profile());
}

TEST_F(HostPythonUse, ThePeakNamesThePandasLineThatSetIt) {
  const auto prefix = conda_prefix({"python=3.13", "flask", "gunicorn", "pandas", "memray"});
  if (!prefix) GTEST_SKIP() << kNoMicromamba;
  const PythonScript script("report.py");
  Child job({*prefix + "/bin/python", script.path()});
  ASSERT_EQ(job.read_line(), "ready");
  const Daemon daemon({"--pid", job.id()});
  job.write_line("");
  const double joined_bytes = std::stod(job.read_line());

  const Json peak = daemon.json({"top", "--at", "peak"}).at("sites").at(0);
  EXPECT_TRUE(script.is_site(peak, "peak")) << peak;
  EXPECT_GE(peak.at("live_bytes"), joined_bytes);
  const Json now = daemon.json({"top"}).at("sites").at(0);
  EXPECT_TRUE(script.is_site(now, "end")) << now;
}

}  // namespace
}  // namespace allocprof::test
