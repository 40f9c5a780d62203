#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "daemon/inject/gate_file.h"
#include "gate/exec_environment.h"
#include "tests/unit/daemon/inject/placing.h"

namespace allocprof::inject {
namespace {

using test::Args;
using testing::HasSubstr;

class Preload : public testing::Test {
 protected:
  void SetUp() override { file_ = GateFile::create_on_disk({}, {folder_ / "gates"}).value(); }

  std::string preload() const { return "LD_PRELOAD=" + file_->path(); }
  test::Outcome shell(const std::string& script) const {
    return test::run({"sh", "-c", script}, {.directory = folder_.path(), .environment = {preload()}});
  }
  // A program that prints its LD_PRELOAD.
  void build(const std::string& flags) const {
    test::write_file(folder_ / "show.c", R"(#include <stdio.h>
      #include <stdlib.h>
      int main() { puts(getenv("LD_PRELOAD") ?: "none"); })");
    test::output_of({"sh", "-c", "gcc show.c -o show " + flags}, {.directory = folder_.path()});
  }

  test::TempDir folder_;
  std::unique_ptr<GateFile> file_;
};

MATCHER_P(PrintsOnly, text, "") {
  return arg.status == 0 && arg.err.empty() && arg.out == text + std::string("\n");
}

TEST_F(Preload, FindsAProgramAsExecvpWould) {
  EXPECT_TRUE(gate::can_preload_into_found("sh", nullptr));
  EXPECT_TRUE(gate::can_preload_into_found("sh", "/missing::/bin"));
  EXPECT_TRUE(gate::can_preload_into_found("/bin/sh", "/missing"));
  EXPECT_FALSE(gate::can_preload_into_found("sh", "/missing"));
}

TEST_F(Preload, SurvivesAClearedEnvironmentAndScripts) {
  build("");
  EXPECT_THAT(shell("env -i ./show"), PrintsOnly(file_->path()));
  EXPECT_THAT(shell("printf '#! /bin/sh\\n./show' >s; chmod +x s; env -i ./s"), PrintsOnly(file_->path()));
  EXPECT_THAT(shell("LD_PRELOAD=libm.so.6 ./show"), PrintsOnly(file_->path() + ":libm.so.6"));
}

TEST_F(Preload, IsKeptFromStaticAndSetuidPrograms) {
  build("-static");
  EXPECT_THAT(shell("./show"), PrintsOnly("none"));
  EXPECT_THAT(shell("LD_PRELOAD=$LD_PRELOAD:libm.so.6 ./show"), PrintsOnly("libm.so.6"));
  build("");
  EXPECT_THAT(shell("chmod u+s show; ./show"), PrintsOnly("none"));
}

TEST_F(Preload, IsKeptFromA32BitProgram) {
  std::string program = test::contents("/bin/true");
  program[4] = 1;  // ELFCLASS32
  test::write_file(folder_ / "small", program);
  std::filesystem::permissions(folder_ / "small", std::filesystem::perms::owner_all);
  EXPECT_FALSE(gate::can_preload_into(AT_FDCWD, (folder_ / "small").c_str()));
}

TEST_F(Preload, CausesNoErrorOnceTheFileIsGone) {
  build("");
  EXPECT_THAT(shell("rm -f $LD_PRELOAD; ./show"), PrintsOnly("none"));
}

TEST_F(Preload, CausesNoErrorInAShellThatTheCLibraryStarts) {
  test::write_file(folder_ / "sys.c", R"(#include <stdlib.h>
    #include <unistd.h>
    int main() { return unlink(getenv("LD_PRELOAD")) || system("echo ${LD_PRELOAD:-none}"); })");
  EXPECT_THAT(shell("gcc sys.c -o sys && ./sys"), PrintsOnly("none"));
}

TEST_F(Preload, StandsAsideForAddressSanitizer) {
  build("-fsanitize=address");
  EXPECT_THAT(shell("./show"), PrintsOnly("none"));
}

TEST_F(Preload, LeavesAConfinedProgramAsItIs) {
  for (const std::string habit : {"strict", "no-tsc", "space", "data", "small-stack", "exec-locked"})
    EXPECT_THAT(shell(own_program("gate_confined") + " " + habit + " && echo ok"), PrintsOnly("ok")) << habit;
}

TEST_F(Preload, FitsInATightLimitThatIsSetBeforeAnExec) {
  for (const std::string limit : {"-d 12000", "-v 14000", "-v 8000", "-v 4000", "-d 1000"}) {
    EXPECT_THAT(shell("ulimit " + limit + "; exec /bin/echo ok"), PrintsOnly("ok")) << limit;
    // Here nothing has looked at the limit before the gate is loaded.
    EXPECT_THAT(test::run({"sh", "-c", "ulimit " + limit + "; " + preload() + " exec /bin/echo ok"}),
                PrintsOnly("ok"))
        << limit;
  }
}

TEST_F(Preload, LeavesRoomToLockAllMemory) {
  const std::string program = folder_.copy(own_program("gate_confined"), "confined");
  const auto user = geteuid() == 0 ? std::optional(test::kNobody) : std::nullopt;
  EXPECT_THAT(test::run({"sh", "-c", "ulimit -l 4096; " + program + " mlockall && echo ok"},
                        {.environment = {preload()}, .user = user}),
              PrintsOnly("ok"));
}

// Go starts programs with system calls of its own, so it must not inherit the gate's name.
TEST_F(Preload, IsKeptFromTheChildrenOfAGoProgram) {
  test::write_file(folder_ / "note.s", R"(.section .note.go.buildid, "a", @note
    .balign 4; .long 4, 4, 4; .ascii "Go\0\0id00"
    .section .note.GNU-stack, "", @progbits
  )");
  build("note.s");
  EXPECT_THAT(shell("./show"), PrintsOnly(""));
  EXPECT_THAT(shell("LD_PRELOAD=libm.so.6 ./show"), PrintsOnly("libm.so.6"));
}

// A shadow stack is enabled only if every library that the program starts with says that it may be.
TEST_F(Preload, DoesNotSwitchOffAShadowStack) {
  EXPECT_THAT(test::output_of({"readelf", "-n", file_->path()}), HasSubstr("SHSTK"));
}

TEST_F(Preload, RemovesItsFileAndThoseOfDeadRecorders) {
  const std::string abandoned = folder_ / "gates/allocprof-gate-dead.so";
  test::write_file(abandoned, "");
  std::string second =
      GateFile::create_on_disk({}, {folder_ / "missing/gates", folder_ / "gates"}).value()->path();
  EXPECT_FALSE(std::filesystem::exists(abandoned));
  EXPECT_FALSE(std::filesystem::exists(second));
  EXPECT_TRUE(std::filesystem::exists(file_->path()));
  EXPECT_THAT(GateFile::create_on_disk({}, {folder_ / "missing/gates"}).error().message,
              HasSubstr("No such file"));
}

}  // namespace
}  // namespace allocprof::inject
