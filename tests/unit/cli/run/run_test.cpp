// What `run` does to its command, with a stand-in for the daemon.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/system/support/child.h"
#include "tests/system/support/pprof.h"

namespace allocprof::test {
namespace {

using testing::HasSubstr;

class RunCommand : public testing::Test {
 protected:
  RunCommand() {
    isolate_environment();
    std::filesystem::create_symlink(build_path("tests/unit/cli/stand_in_daemon"), folder_ / "allocprofd");
  }
  Args profiled(const Args& command) const { return Args{cli_, "run", "-o", output_, "--"} + command; }

  TempDir folder_;
  std::string cli_ = folder_.copy(cli_path(), "allocprof");
  std::string output_ = folder_ / "out.pb.gz";
};

TEST_F(RunCommand, PassesStreamsArgumentsAndStatusThrough) {
  Child child(
      profiled({"sh", "-c", R"(read -r line; echo "$line" "$@"; exit 7)", "sh", "[a,b]", "--", "-o", ""}));
  child.write_line("in");
  const Outcome outcome = child.finish();
  EXPECT_EQ(outcome.out, "in [a,b] -- -o \n");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_THAT(outcome.err, HasSubstr("cache_insert"));
  EXPECT_EQ(read_pprof(output_).sum("inuse_space"), 1312040);
  EXPECT_EQ(run({cli_, "run", "echo", "top", "--", "-h"}).out, "top -- -h\n");
}

TEST_F(RunCommand, LeavesSignalsAndDescriptorsAsTheyWere) {
  const Args odd{"sh", "-c", R"(exec env --ignore-signal=CHLD,INT --block-signal=USR1 "$@" 7</dev/null <&-)",
                 "sh"};
  for (const Args& look :
       {Args{"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}, Args{"ls", "/proc/self/fd"}}) {
    EXPECT_EQ(output_of(odd + profiled(look)), output_of(odd + look));
  }
}

TEST_F(RunCommand, WaitsForOrphans) {
  output_of(profiled({"sh", "-c", "(sleep 0.3; touch " + folder_ / "late) >&- 2>&- &"}));
  EXPECT_TRUE(std::filesystem::exists(folder_ / "late"));
}

TEST_F(RunCommand, PassesSignalsOnAndStillSaves) {
  Child child(profiled({"sh", "-c", "echo started; exec sleep 600"}));
  ASSERT_EQ(child.read_line(), "started");
  child.signal(SIGTERM);
  EXPECT_EQ(child.finish().status, 128 + SIGTERM);
  EXPECT_TRUE(std::filesystem::exists(output_));
}

TEST_F(RunCommand, SaysWhyACommandCannotRun) {
  EXPECT_EQ(run(profiled({folder_ / "absent"})).status, 127);
  const Outcome outcome = run(profiled({folder_.path()}));
  EXPECT_EQ(outcome.status, 126);
  EXPECT_THAT(lines_of(outcome.err), testing::ElementsAre(HasSubstr("Permission denied")));
  EXPECT_FALSE(std::filesystem::exists(output_));
}

TEST_F(RunCommand, RunsNothingThatItCannotProfileOrSave) {
  const Outcome outcome =
      run(profiled({"echo", "ran"}), {.environment = {"STAND_IN_FAILURE=no BTF; enable it"}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out + outcome.err, "allocprof: no BTF; enable it\n");
  output_ = folder_ / "absent/out";
  EXPECT_EQ(run(profiled({"echo", "ran"})).out, "");
}

TEST_F(RunCommand, PreloadsTheDaemonsLibraryFirst) {
  const Launch launch{
      .environment = {"STAND_IN_PRELOAD=/lib/x86_64-linux-gnu/libm.so.6", "LD_PRELOAD=libdl.so.2"}};
  EXPECT_EQ(output_of(profiled({"printenv", "LD_PRELOAD"}), launch),
            "/lib/x86_64-linux-gnu/libm.so.6:libdl.so.2\n");
}

TEST_F(RunCommand, UnderSudoTheCommandAndTheFileAreTheInvokers) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can change its user";
  const Launch launch{.environment = {"SUDO_UID=65534", "SUDO_GID=65534"}};
  EXPECT_EQ(output_of(profiled({"sh", "-c", "echo $(id -u) $(id -G) $USER"}), launch),
            "65534 65534 nobody\n");
  struct stat status{};
  ASSERT_EQ(::stat(output_.c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, kNobody);
}

TEST_F(RunCommand, DoctorFailsWithTheDaemonsWords) {
  const Outcome outcome =
      run({cli_, "doctor", "--socket", folder_ / "sock"}, {.environment = {"STAND_IN_FAILURE=no BTF"}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, testing::ContainsRegex("FAILED +allocprofd +no BTF"));
}

}  // namespace
}  // namespace allocprof::test
