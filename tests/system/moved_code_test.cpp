// Programs that copy their code onto huge pages: it is still named, and no breakpoint is copied with it.
#include "tests/system/support/system_test.h"

namespace allocprof::test {
namespace {

using HostMovedCode = SystemTest;

Args with_preloaded_mover() {
  return {"env", "LD_PRELOAD=" + program("liblppreload.so"), program("huge_pages")};
}

void expect_moved_code_named(const Daemon& daemon, Child& target) {
  target.write_line("allocate");
  target.read_line();
  ASSERT_THAT(contents("/proc/" + target.id() + "/maps"), Not(ContainsRegex("r-xp[^\n]*huge_pages")));
  const Profile profile = daemon.profile();
  EXPECT_EQ(profile.through({"site_in_program", "main", "__libc_start_main"}).totals(), kept(1, 1000));
  EXPECT_EQ(profile.through({"site_in_library", "main", "__libc_start_main"}).totals(), kept(1, 2000));
}

TEST_F(HostMovedCode, IsNamedWhenItMovedBeforeTheAttach) {
  Child target({program("huge_pages")});
  target.read_line();
  target.write_line("move");
  target.read_line();
  expect_moved_code_named(Daemon({"--pid", target.id()}), target);
}

TEST_F(HostMovedCode, AnAllocatorInItIsAGap) {
  Child target(with_preloaded_mover());
  target.read_line();
  const Json top = Daemon({"--pid", target.id()}).json({"top"});
  EXPECT_EQ(top.at("exact"), false);
  EXPECT_THAT(top.at("warnings").dump(), HasSubstr("moved its code onto huge pages"));
}

TEST_F(HostMovedCode, IsNamedWhenItMovesAfterTheAttach) {
  Child target({program("huge_pages")});
  target.read_line();
  const Daemon daemon({"--pid", target.id()});
  target.write_line("move");
  target.read_line();
  expect_moved_code_named(daemon, target);
}

constexpr const char* kCanMove = "can copy its code onto huge pages";

// Has huge_pages allocate before and after its move.
void move_between_allocations(Child& target) {
  for (const char* command : {"allocate", "move", "allocate"}) {
    target.write_line(command);
    ASSERT_EQ(target.read_line(), "ok") << command;
  }
}

TEST_F(HostMovedCode, AProgramMovesItsAllocatorUnharmedAfterTheAttach) {
  Child target({program("huge_pages_static")});
  target.read_line();
  const Daemon daemon({"--pid", target.id()});
  move_between_allocations(target);
  EXPECT_THAT(daemon.status_of(target.id()).at("gaps"), Contains(HasSubstr(kCanMove)));
  EXPECT_THAT(target.finish(), Succeeds());
}

TEST_F(HostMovedCode, AProgramMovesItsAllocatorUnharmedUnderRun) {
  const std::string file = folder_ / "out.pb.gz";
  Child target({cli_path(), "run", "-o", file, "--", program("huge_pages_static")});
  target.read_line();
  move_between_allocations(target);
  ASSERT_THAT(target.finish(), Succeeds());
  EXPECT_THAT(read_pprof(file).comments, Contains(HasSubstr(kCanMove)));
}

TEST_F(HostMovedCode, APreloadedLibraryMovesTheCLibraryUnharmed) {
  const std::string file = folder_ / "out.pb.gz";
  for (const char* flag : {"--no-fast", "--fast"}) {
    Child target(Args{cli_path(), "run", flag, "-o", file, "--"} + with_preloaded_mover());
    target.write_line("allocate");
    const Outcome outcome = target.finish();
    ASSERT_THAT(outcome, Succeeds());
    EXPECT_EQ(outcome.out, "up\nok\n");
    const Profile profile = read_pprof(file);
    EXPECT_THAT(profile.comments, Contains(HasSubstr("it loads liblppreload.so"))) << flag;
  }
}

TEST_F(HostMovedCode, NodeMovesAProbedPoolUnharmed) {
  if (run({"sh", "-c", "grep -q lpstub \"$(command -v node)\""}).status != 0)
    GTEST_SKIP() << "this node cannot move its code; the builds of nodejs.org can";
  const Profile profile =
      profile_run({"--sample", "64m", "--probe", "node: CRYPTO_malloc(size), CRYPTO_free(address)"},
                  {"node", "--use-largepages=on", "-e", "0"});
  EXPECT_THAT(profile.comments, Contains(HasSubstr(kCanMove)));
  EXPECT_THAT(profile.comments, Contains("allocprof: not exact"));
}

}  // namespace
}  // namespace allocprof::test
