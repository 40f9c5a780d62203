// What Ruby's objects cost, and what an interpreter's frames add to a sample of malloc. Each script times
// short turns, rests between them so that the ring drains, and prints the median turn's nanoseconds per call.
#include <dlfcn.h>

#include <filesystem>

#include "tests/bench/instruments.h"
#include "tests/system/support/script.h"

namespace allocprof::test {
namespace {

constexpr const char* kLibruby = "/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1";

// The loop runs 30 frames deep, in methods that are all different.
Workload ruby_loop(const std::string& statement, int calls) {
  const std::string script = R"(
    def now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
    def level29(text = +"", piece = "x" * 100, i = 0, start = now)
      while i < CALLS do )" + statement +
                             R"(; i += 1 end
      (now - start) / CALLS
    end
    28.downto(1) { |n| eval("def level#{n} = level#{n + 1}", nil, "/srv/shop/app/models/part_#{n / 3}.rb") }
    $stdout.sync = true
    puts "up"
    $stdin.gets
    times = []
    while times.size < 31 do sleep 0.002; times << level1 end
    puts "done #{times.sort[15]}"
    $stdin.read)";
  return {{"ruby", "--disable-gems", "-e", "CALLS = " + std::to_string(calls) + script}, "go"};
}

constexpr const char* kPythonLoop = R"py(
import time
def level29():
    start = time.perf_counter_ns()
    for _ in range(200): bytes(2000)
    return (time.perf_counter_ns() - start) // 200
for n in range(1, 29):
    exec(compile(f"def level{n}(): return level{n + 1}()", f"/srv/shop/app/models/part_{n // 3}.py", "exec"))
print("up")
input()
times = []
while len(times) < 31: time.sleep(0.002); times.append(level1())
print("done", sorted(times)[15])
input()
)py";

Reading attached_script(const Workload& workload, const Args& flags) {
  Job job(workload);
  Daemon daemon(Args{"--pid", job.process().id()} + flags);
  return observed_by(daemon, [&] { return job.work(); });
}

// Every Object.new passes this function, which starts with a push, as the kernel emulates.
Reading ruby_under_empty_uprobe(const Workload& workload) {
  void* const library = dlopen(kLibruby, RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(dlerror());
  void* const function = dlsym(library, "rb_class_new_instance_pass_kw");
  Dl_info loaded{};
  dladdr(function, &loaded);
  Job job(workload);
  const Fd probe = empty_uprobe(job.process().pid(), kLibruby,
                                static_cast<char*>(function) - static_cast<char*>(loaded.dli_fbase));
  return {job.work()};
}

}  // namespace

void add_script_suites(Suites& suites) {
  using std::string_literals::operator""s;
  const Workload objects = ruby_loop("Object.new", 5000);
  suites.push_back({"script-objects",
                    "ns an object",
                    {{kNative, [=] { return Reading{Job(objects).work()}; }},
                     {kFloor, [=] { return ruby_under_empty_uprobe(objects); }},
                     {"sampled out",
                      [=] { return attached_script(objects, {"--sample", "1G", "--max-overhead", "off"}); }},
                     {"exact", [=] { return attached_script(objects, {"--exact"}); }}}});

  // A copy that claims to be another version is profiled with native frames alone.
  const Workload bodies = ruby_loop("text << piece; text.clear", 200);
  const auto ruby_without_frames = [=] {
    const TempDir folder;
    copy_replacing(kLibruby, folder / "libruby-3.1.so.3.1", "3.1.2\0"s, "3.9.2\0"s);
    return attached_script({bodies.argv, bodies.go, "", {"LD_LIBRARY_PATH=" + folder.path()}}, {"--exact"});
  };
  const auto python = [](const std::string& path) {
    return attached_script({{path, "-Su", "-c", kPythonLoop}, "go"}, {"--exact"});
  };
  const auto python_without_frames = [=] {
    const TempDir folder;
    copy_replacing("/usr/bin/python3.11", folder / "python", "\xf0\x02\x0b\x03\0\0\0\0"s,
                   "\xf0\x02\x0c\x03\0\0\0\0"s);
    std::filesystem::permissions(folder / "python", std::filesystem::perms::owner_all);
    return python(folder / "python");
  };
  suites.push_back({"script-frames",
                    "ns a malloc and free",
                    {{"Ruby, native frames", ruby_without_frames},
                     {"Ruby, all frames", [=] { return attached_script(bodies, {"--exact"}); }},
                     {"Python, native frames", python_without_frames},
                     {"Python, all frames", [=] { return python("/usr/bin/python3.11"); }}}});
}

}  // namespace allocprof::test
