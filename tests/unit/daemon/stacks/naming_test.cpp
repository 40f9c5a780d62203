#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <random>
#include <thread>

#include "daemon/stacks/sandbox.h"
#include "tests/unit/daemon/binary/fixtures.h"
#include "tests/unit/daemon/stacks/own_process.h"

namespace allocprof::stacks::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// The frame at an offset of a module, in a process that maps it at `base`.
FrameId frame_at(Stacks& stacks, std::shared_ptr<const process::Module> module, uint64_t offset,
                 uint64_t base = 0x400000) {
  process::AddressSpace space;
  space.map({base, base + (1 << 20), 0, std::move(module)});
  return stacks.unwind({.ip = base + offset, .ip_is_return_address = false}, space)[0].frame;
}

SourceLine line_of(Stacks& stacks, FrameId frame) {
  stacks.flush();
  return stacks.names().frames.at(frame)->lines.back();
}

template <class Condition>
void wait_until(Condition holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

std::string child_processes() {
  std::string pids;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    pids += read_file(task.path() / "children").value_or("");
  return pids;
}

class Naming : public ::testing::Test {
 protected:
  FrameId private_frame(Stacks& stacks, const std::string& path) {
    return frame_at(stacks, make_module(++modules_, path), offset_);
  }
  std::string unnamed(const std::string& module) const { return fmt::format("{}+{:#x}", module, offset_); }

  const Stacks::Options options_{.worker_command = {SYMBOL_WORKER}};
  const std::string plain_ = fixtures::path_of("dwarf5.so");
  const uint64_t offset_ = fixtures::offset_in("private_link");
  fixtures::ScratchFolder folder_;
  uint32_t modules_ = 0;
};

TEST_F(Naming, KeysFramesByModuleAndNotByAddress) {
  Stacks stacks(options_);
  const auto module = make_module(1, plain_);
  const FrameId frame = frame_at(stacks, module, offset_);
  EXPECT_EQ(frame_at(stacks, module, offset_, 0x7f0000000000), frame);
  const FrameId other = frame_at(stacks, make_module(2, fixtures::path_of("stripped.so")), offset_);

  EXPECT_EQ(line_of(stacks, frame).function, "private_link");
  EXPECT_THAT(line_of(stacks, frame).file, ::testing::MatchesRegex("/.*/fixtures/chain.cpp"));
  EXPECT_EQ(line_of(stacks, other).function, unnamed("stripped.so"));
  const Names names = stacks.names();
  EXPECT_EQ(names.frames[frame]->offset, offset_);
  EXPECT_EQ(names.frames[frame]->module->build_id, module->file->build_id());
  EXPECT_THAT(names.warnings, IsEmpty());
}

TEST_F(Naming, SplicesNamedFramesAmongNativeOnes) {
  Stacks stacks(options_);
  const FrameId script = stacks.intern_named_frame("Cart#add", "cart.rb", 7);
  EXPECT_EQ(stacks.intern_named_frame("Cart#add", "cart.rb", 7), script);
  EXPECT_NE(stacks.intern_named_frame("Cart#add", "cart.rb", 8), script);
  EXPECT_NE(stacks.intern_named_frame("Cart#ad", "dcart.rb", 7), script);
  const StackId id = stacks.intern(std::array{private_frame(stacks, plain_), script, kTruncatedFrame});
  EXPECT_THAT(functions_of(stacks, id), ElementsAre("private_link", "Cart#add", "[truncated]"));
  EXPECT_EQ(line_of(stacks, script).line, 7);
}

TEST_F(Naming, OutlivesADeletedFileAndThenLetsItGo) {
  Stacks stacks(options_);
  auto module = make_module(1, folder_.write("app.so", fixtures::bytes_of("dwarf5.so")));
  const std::weak_ptr<binary::ElfFile> file = module->file;
  const FrameId frame = frame_at(stacks, std::move(module), offset_);
  std::filesystem::remove(folder_.place("app.so"));
  folder_.write("app.so", fixtures::bytes_of("features.so"));
  EXPECT_EQ(line_of(stacks, frame).function, "private_link");
  EXPECT_TRUE(file.expired());
}

TEST_F(Naming, TakesNothingFromAnOverwrittenFile) {
  Stacks stacks(options_);
  const auto module = make_module(1, folder_.write("app.so", fixtures::bytes_of("dwarf5.so")));
  const FrameId early = frame_at(stacks, module, offset_ + 1);
  EXPECT_EQ(line_of(stacks, early).function, "private_link");
  const FrameId late = frame_at(stacks, module, offset_);
  folder_.write("app.so", fixtures::bytes_of("dwarf4.so"));
  EXPECT_EQ(line_of(stacks, late).function, unnamed("app.so"));
  EXPECT_EQ(line_of(stacks, early).function, "private_link");
  EXPECT_THAT(stacks.names().warnings, ElementsAre(HasSubstr("overwritten")));
}

TEST_F(Naming, KeepsDescriptorsFlatOverManyModules) {
  Stacks stacks(options_);
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  line_of(stacks, private_frame(stacks, plain_));
  const auto at_first = descriptors();
  for (int i = 0; i < 100; ++i)
    ASSERT_EQ(line_of(stacks, private_frame(stacks, plain_)).function, "private_link");
  EXPECT_LE(descriptors(), at_first);
}

TEST_F(Naming, ACrashCostsOnlyThatFilesLines) {
  const std::string crash_once =
      fmt::format("mkdir {} && kill -SEGV $$; exec {}", folder_.place("crashed"), SYMBOL_WORKER);
  Stacks stacks({.worker_command = {"/bin/sh", "-c", "ulimit -c 0; " + crash_once}});
  const FrameId victim = private_frame(stacks, plain_);
  const FrameId bystander = private_frame(stacks, fixtures::path_of("zlib.so"));
  EXPECT_EQ(line_of(stacks, victim).function, "private_link");
  EXPECT_EQ(line_of(stacks, victim).line, 0);
  EXPECT_NE(line_of(stacks, bystander).line, 0);
  EXPECT_THAT(stacks.names().warnings, ElementsAre(HasSubstr("dwarf5.so: the worker died")));
}

TEST_F(Naming, SurvivesAWorkerThatHangsBabblesOrIsMissing) {
  const std::map<std::string, Stacks::Options> faults = {
      {"out of time",
       {.worker_command = {"/bin/sleep", "1000"}, .symbol_time_limit = std::chrono::milliseconds(20)}},
      {"too large", {.worker_command = {"/bin/sh", "-c", "echo nonsense >&0; exec sleep 1000"}}},
      {"cannot start", {.worker_command = {folder_.place("missing")}}}};
  for (const auto& [cause, options] : faults) {
    Stacks stacks(options);
    EXPECT_EQ(line_of(stacks, private_frame(stacks, plain_)).function, unnamed("dwarf5.so"));
    EXPECT_THAT(stacks.names().warnings, ElementsAre(HasSubstr(cause)));
    EXPECT_EQ(child_processes(), "");
  }
}

TEST_F(Naming, StopsWithoutWaitingForAHungWorker) {
  {
    Stacks stacks({.worker_command = {"/bin/sleep", "1000"}, .symbol_time_limit = std::chrono::hours(1)});
    private_frame(stacks, plain_);
    stacks.flush();
    wait_until([] { return !child_processes().empty(); });
  }
  EXPECT_EQ(child_processes(), "");
}

TEST_F(Naming, ReplacesAKilledWorkerWithoutLoss) {
  Stacks stacks(options_);
  line_of(stacks, private_frame(stacks, plain_));
  const pid_t worker = std::stoi(child_processes());
  const std::string status = read_file(fmt::format("/proc/{}/status", worker)).value();
  EXPECT_THAT(status, HasSubstr("Seccomp:\t2"));
  EXPECT_THAT(status, HasSubstr("CapPrm:\t0000000000000000"));
  EXPECT_THAT(status, ::testing::Not(HasSubstr("Uid:\t0")));
  kill(worker, SIGKILL);
  EXPECT_NE(line_of(stacks, private_frame(stacks, plain_)).line, 0);
  EXPECT_THAT(stacks.names().warnings, IsEmpty());
  wait_until([] { return child_processes().empty(); });  // It leaves when idle.
}

TEST_F(Naming, TheWorkerDiesWithAKilledDaemon) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t daemon = fork();
  if (daemon == 0) {
    Stacks stacks(options_);
    line_of(stacks, private_frame(stacks, plain_));
    kill(std::stoi(child_processes()), SIGSTOP);  // So that it cannot see its socket close.
    raise(SIGKILL);
  }
  waitpid(daemon, nullptr, 0);
  int status = 0;
  ASSERT_GT(wait(&status), 0);
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
}

TEST_F(Naming, TheSandboxForbidsFilesSocketsAndProcesses) {
  const pid_t child = fork();
  if (child == 0)
    _exit(enter_sandbox() && open("/", O_PATH) < 0 && socket(AF_UNIX, SOCK_STREAM, 0) < 0 && _Fork() < 0 ? 0
                                                                                                         : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Naming, DamagedDwarfLeavesTheSymbolsName) {
  Stacks stacks(options_);
  std::mt19937 random(1);
  for (const char* name : {"dwarf5.so", "zstd.so"}) {
    auto sections = fixtures::elf(name)->sections();
    std::erase_if(sections, [](const binary::Section& s) { return !s.name.starts_with(".debug_"); });
    for (int round = 0; round < 100; ++round) {
      std::string bytes = fixtures::bytes_of(name);
      const binary::Section& section = sections[random() % sections.size()];
      for (int i = 0; i < 4; ++i)
        bytes[section.offset + random() % section.size] = static_cast<char>(random());
      const std::string path = folder_.write(fmt::format("{}-{}", name, round), bytes);
      ASSERT_EQ(line_of(stacks, private_frame(stacks, path)).function, "private_link");
    }
  }
  EXPECT_THAT(stacks.names().warnings, ::testing::Contains(HasSubstr("is damaged")));
}

TEST_F(Naming, ImprovesWhenASlowDebuginfodAnswers) {
  const Fd listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(listen(listener.get(), 1), 0);
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  setenv("DEBUGINFOD_CACHE_PATH", folder_.place("cache").c_str(), 1);
  setenv("no_proxy", "*", 1);
  Stacks stacks({.worker_command = {SYMBOL_WORKER},
                 .debuginfod_urls = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port))});

  const FrameId frame = private_frame(stacks, fixtures::path_of("stripped.so"));
  EXPECT_EQ(line_of(stacks, frame).function, unnamed("stripped.so"));

  const Fd client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  std::string request(4096, '\0');
  ASSERT_GT(read(client.get(), request.data(), request.size()), 0);
  EXPECT_THAT(request, HasSubstr("/buildid/" + fixtures::elf("stripped.so")->build_id() + "/debuginfo"));
  const std::string file = fixtures::bytes_of("debuglink.so.debug");
  ASSERT_TRUE(write_all(client.get(),
                        fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", file.size(), file)));
  wait_until([&] { return line_of(stacks, frame).line != 0 || !stacks.names().warnings.empty(); });
  EXPECT_EQ(line_of(stacks, frame).function, "private_link");
}

}  // namespace
}  // namespace allocprof::stacks::testing
